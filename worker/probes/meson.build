worker_sources += files(
  'bench.c',
  'collective.c',
  'decode.c',
  'pairs.c',
  'preflight.c',
  'preflight_calls.c',
  'preflight_rails.c',
  'probe.c',
  'probes.c',
  'soak.c',
  'timing.c',
  'verify.c',
)
subdir('gpu')
subdir('process_group')
