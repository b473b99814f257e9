proto_sources += files(
  'base.c',
  'buf.c',
  'clock.c',
  'error.c',
  'file.c',
  'json.c',
  'json_parse.c',
  'log.c',
  'map.c',
  'options.c',
  'text.c',
  'units.c',
)
