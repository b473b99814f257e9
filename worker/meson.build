worker_sources = []
worker_needs = [
  proto,
  dependency('libcrypto'),
  dependency('hwloc', version: '>=2.1'),
  cc.find_library('dl', required: false),
]
subdir('host')
subdir('backend')
subdir('pg')
subdir('probes')
subdir('rank')
subdir('inventory')
subdir('monitor')
subdir('agent')
subdir('watch')
subdir('plugin')

worker = declare_dependency(
  link_with: static_library('worker', worker_sources, dependencies: worker_needs),
  dependencies: worker_needs,
)
