daemon_sources += files(
  'rule.c',
)
