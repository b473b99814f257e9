worker_sources += files('collect.c')
