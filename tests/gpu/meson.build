if have_cuda
  crew = declare_dependency(link_with: static_library('crew', 'crew.c', dependencies: worker))
  executable('kernel_check', 'kernel_check.c', dependencies: [crew, worker])
  executable('nccl_check', 'nccl_check.c', dependencies: [crew, worker])
endif # have_cuda: the backend's checks
