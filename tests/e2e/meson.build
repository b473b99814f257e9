# The plug-in asks NCCL for its release and the driver for the GPU. These programs answer for both.
standin_nccl = declare_dependency(
  sources: files('standins/job_nccl.c'),
  include_directories: root,
  link_args: ['-Wl,--export-dynamic', '-Wl,-soname,libcuda.so.1'],
  dependencies: [threads, cc.find_library('dl', required: false)],
)
executable(
  'standin-job',
  ['standins/job.c', 'standins/job_gpu.c', 'standins/job_log.c'],
  dependencies: standin_nccl,
)
