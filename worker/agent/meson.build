worker_sources += files(
  'agent.c',
  'board_state.c',
  'child.c',
  'counter_reader.c',
  'environment.c',
  'inventory.c',
  'outbox.c',
  'reports.c',
  'signals.c',
  'slot.c',
  'transcript.c',
  'uplink.c',
)
