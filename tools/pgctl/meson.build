pgctl_sources = []
pgctl_needs = [proto]

pgctl = declare_dependency(
  link_with: static_library('pgctl', pgctl_sources, dependencies: pgctl_needs),
  dependencies: pgctl_needs,
)
pgctl_part = {'main': meson.current_source_dir() / 'main.c', 'code': pgctl}
