worker_sources += files(
  'probe.c',
)
