sim = declare_dependency(
  link_with: static_library(
    'sim',
    'fabric.c',
    'fabric_flows.c',
    'fabric_rings.c',
    'fabric_trials.c', 'gpus.c',
    'sim.c',
    'trials.c',
    dependencies: daemon,
  ),
  dependencies: daemon,
)
