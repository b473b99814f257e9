worker_sources += files('collect.c', 'gpu_links.c', 'hardware.c', 'nics.c', 'pci_tree.c')
