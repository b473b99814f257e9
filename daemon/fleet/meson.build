daemon_sources += files(
  'clear.c',
  'describe.c',
  'drift.c',
  'faults.c',
  'record.c',
  'retest.c',
  'run_facts.c',
  'state.c',
  'trends.c',
)
