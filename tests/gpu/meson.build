if have_cuda
  test_rank = declare_dependency(link_with: static_library('test_rank', 'test_rank.c', dependencies: worker))
  executable('kernel_check', 'kernel_check.c', dependencies: [test_rank, worker])
  executable('nccl_check', 'nccl_check.c', dependencies: [test_rank, worker])
endif # have_cuda: the backend's checks
