daemon_sources += files(
  'db.c',
  'folder.c',
  'privacy.c',
  'reader.c',
  'schema.c',
  'writer.c',
)
