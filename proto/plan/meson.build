proto_sources += files(
  'backends.c',
  'env.c',
  'expect.c',
  'hostlist.c',
  'hostlist_format.c',
  'load.c',
  'params.c',
  'plan.c',
  'collective.c',
  'ranks.c',
  'catalog.c',
  'probes/collective.c',
  'probes/decode.c',
  'probes/soak.c',
  'split.c',
  'sweep.c',
  'probes/mapping.c',
  'probes/preflight.c',
  'probes/pairs.c',
  'probes/duplicate_gpu.c',
  'probes/comm_cache.c',
  'probes/work_wait.c',
  'probes/contracts.c',
  'probes/stream_trace.c',
)

foreach name : ['check', 'decode', 'locate', 'mapping', 'process-group', 'soak']
  proto_sources += embed.process(meson.project_source_root() / 'configs/plans' / name + '.json')
endforeach
