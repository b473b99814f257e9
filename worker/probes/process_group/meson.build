# These probes test pgstore's own process-group layer more than the cluster.
worker_sources += files(
  'comm_cache.c',
  'contract_cache.c',
  'contract_test.c',
  'contract_timeouts.c',
  'contract_waits.c',
  'contracts.c',
  'duplicate_gpu.c',
  'held_stream.c',
  'mapping.c',
  'stream_trace.c',
  'work_wait.c',
)
