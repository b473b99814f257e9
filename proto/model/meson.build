proto_sources += files(
  'cluster.c',
  'finding.c',
  'findings.c',
  'rank_state.c',
  'result.c',
  'verdict.c',
)
