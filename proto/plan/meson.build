proto_sources += files(
  'collective.c',
  'ranks.c',
  'catalog.c',
  'probes/collective.c',
  'probes/decode.c',
  'probes/soak.c',
  'split.c',
  'sweep.c',
)
