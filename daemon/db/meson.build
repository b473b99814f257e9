daemon_sources += files(
  'db.c',
  'folder.c',
  'reader.c',
  'schema.c',
  'writer.c',
)
