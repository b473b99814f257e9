worker_sources += files(
  'all_reduce.c',
  'burn.c',
  'compute.c',
  'copies.c',
  'memory.c',
  'meter.c',
  'patterns.c',
  'peer_copies.c',
  'products.c',
  'timed_copy.c',
)
