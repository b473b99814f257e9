worker_sources += files(
  'backend.c',
  'cpu/algorithms.c',
  'cpu/bootstrap.c',
  'cpu/comm.c',
  'cpu/compute.c',
  'cpu/cpu.c',
  'cpu/memory.c',
  'cpu/mesh.c',
  'cpu/socket.c',
  'cpu/stream.c',
  'cuda/transports.c',
  'interface.c',
  'nccl_file.c',
  'symbols.c',
  'thread.c',
)
subdir('cuda')
