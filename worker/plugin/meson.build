plugin_sources = files('calls.c', 'libraries.c', 'process.c', 'profiler.c', 'release.c')
