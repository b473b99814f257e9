daemon_sources += files(
  'corruption.c',
  'pair_search.c',
  'pairing.c',
  'pairs.c',
  'participants.c',
  'planner.c',
  'round.c',
  'stall.c',
  'step.c',
  'whole.c',
  'workarounds.c',
)
