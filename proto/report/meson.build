proto_sources += files(
  'stats.c',
)
