proto_sources += files(
  'cluster.c',
  'cluster_leaves.c',
  'cluster_wire.c',
  'counters.c',
  'finding.c',
  'findings.c',
  'rails.c',
  'rank_state.c',
  'result.c',
  'transport.c',
  'verdict.c',
  'wiring.c',
)
