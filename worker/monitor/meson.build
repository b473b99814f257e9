worker_sources += files('gpu_set.c', 'kernel_log.c', 'monitor.c')
