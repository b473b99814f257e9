sim = declare_dependency(
  link_with: static_library(
    'sim',
    'fabric.c',
    'fabric_flows.c',
    'fabric_rings.c',
    'fabric_trials.c', 'gpus.c',
    'job_calls.c',
    'job_faults.c',
    'job_program.c',
    'job_timeline.c',
    'job_trials.c',
    'job_watchers.c',
    'sim.c',
    'trials.c',
    dependencies: daemon,
  ),
  dependencies: daemon,
)
