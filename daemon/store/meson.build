daemon_sources += files(
  'inspect.c',
  'jobs.c',
  'ops.c',
  'space.c',
  'store.c',
  'sweep.c',
  'waits.c',
)
