worker_sources += files(
  'communicator.c',
  'completion.c',
  'direct.c',
  'group.c',
  'host_barrier.c',
  'split.c',
  'teardown.c',
  'watchdog.c',
  'work.c',
)
