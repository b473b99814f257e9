daemon_sources += files(
  'conn.c',
  'dialects.c',
  'http.c',
  'listener.c',
  'network.c',
  'renderer.c',
  'routes.c',
  'server.c',
)
