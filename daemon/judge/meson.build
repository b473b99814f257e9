daemon_sources += files(
  'rule.c',
  'rules/collective.c',
  'rules/decode.c',
  'rules/soak.c',
  'rules/collective_lines.c',
)
