proto_sources += files(
  'catalog.c',
)
