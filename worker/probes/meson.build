worker_sources += files(
  'probe.c',
  'collective.c',
  'decode.c',
  'soak.c',
  'rig.c',
  'timing.c',
  'verify.c',
  'pairs.c',
  'mapping.c',
)
