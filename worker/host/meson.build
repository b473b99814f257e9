worker_sources += files(
  'launcher.c',
  'settings.c',
)
