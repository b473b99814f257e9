sim = declare_dependency(
  link_with: static_library('sim', 'sim.c', 'trials.c', dependencies: daemon),
  dependencies: daemon,
)
