daemon_sources = files('service.c')
daemon_needs = [proto, dependency('libevent'), dependency('sqlite3')]
subdir('store')
subdir('analysis')
subdir('rules')
subdir('strategy')
subdir('watch')
subdir('fleet')
subdir('run')
subdir('db')
subdir('serve')

daemon = declare_dependency(
  link_with: static_library('daemon', daemon_sources, dependencies: daemon_needs),
  dependencies: daemon_needs,
)
