daemon_sources += files(
  'db.c',
  'folder.c',
  'privacy.c',
  'query.c',
  'reader.c',
  'reader_runs.c',
  'schema.c',
  'writer.c',
)
