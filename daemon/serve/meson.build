daemon_sources += files(
  'conn.c',
  'dialects.c',
  'http.c',
  'listener.c',
  'network.c',
  'renderer.c',
  'server.c',
)
