worker_sources += files(
  'attribute.c',
  'checksum.c',
  'gpu.c',
  'launcher.c',
  'library.c',
  'network.c',
  'nvml.c',
  'other_job.c',
  'rdma.c',
  'reach.c',
  'resources.c',
  'settings.c',
)
