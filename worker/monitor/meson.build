worker_sources += files('kernel_log.c', 'monitor.c', 'watch.c')
