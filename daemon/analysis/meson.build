daemon_sources += files(
  'calls.c',
  'failure_fit.c',
  'hang.c',
  'known_errors.c',
  'majority.c',
  'pair_doubts.c',
  'pair_evidence.c',
  'pair_failures.c',
  'pair_log.c',
  'pair_speeds.c',
  'proof.c',
  'speed_fit.c',
)
