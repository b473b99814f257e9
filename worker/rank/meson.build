worker_sources += files(
  'fault.c',
  'heartbeat.c',
  'injector.c',
  'rank.c',
  'setup.c',
  'traffic.c',
  'transport_row.c',
)
