daemon_sources += files(
  'db.c',
  'errors.c',
  'fleet_table.c',
  'folder.c',
  'privacy.c',
  'query.c',
  'reader.c',
  'reader_runs.c',
  'schema.c',
  'writer.c',
)
