worker_sources += files(
  'bench.c',
  'collective.c',
  'decode.c',
  'pairs.c',
  'preflight.c',
  'probe.c',
  'soak.c',
  'timing.c',
  'verify.c',
)
subdir('process_group')
