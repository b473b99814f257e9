worker_sources += files(
  'bench.c',
  'collective.c',
  'decode.c',
  'pairs.c',
  'preflight.c',
  'probe.c',
  'probes.c',
  'soak.c',
  'timing.c',
  'verify.c',
)
subdir('process_group')
