worker_sources += files(
  'fault.c',
  'injector.c',
  'rank.c',
  'setup.c',
)
