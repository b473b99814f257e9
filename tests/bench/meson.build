executable('store_load', 'store_load.c', dependencies: proto)
if have_cuda
  executable('kernel_timing', 'kernel_timing.c', dependencies: [test_rank, worker])
endif # have_cuda: the kernels' benchmark
executable('fabric', 'fabric.c', dependencies: sim)
executable('localisation', 'localisation.c', dependencies: sim)
executable('replay', 'replay.c', dependencies: sim)
if have_cuda # for the layer's benchmark
  executable('enqueue', 'enqueue.c', dependencies: [worker, daemon])
endif # have_cuda: the layer's benchmark
executable('fleet_load', 'fleet_load.c', dependencies: proto)
executable('plugin_cost', 'plugin_cost.c', dependencies: [proto, standin_nccl])
executable('jobs', 'jobs.c', dependencies: sim)
executable('job_load', 'job_load.c', dependencies: sim)
executable('nights', 'nights.c', dependencies: sim)
executable('comparison', 'comparison.c', dependencies: sim)
