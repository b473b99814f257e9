proto_sources += files(
  'catalog.c',
  'probes/collective.c',
  'probes/decode.c',
  'probes/soak.c',
  'split.c',
  'sweep.c',
)
