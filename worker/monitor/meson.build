worker_sources += files('kernel_log.c', 'monitor.c', 'pci_gpus.c', 'watch.c')
