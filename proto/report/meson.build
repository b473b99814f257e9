proto_sources += files(
  'stats.c',
  'speed.c',
)
