# NAME_test.c, and the part that it tests.
unit_tests = {
  'wire': proto,
  'store': daemon,
  'store_model': daemon,
  'scheduler': daemon,
  'supervision': daemon,
  'skim': daemon,
  'server': daemon,
  'localisation': sim,
  'fabric': sim,
  'fabric_trials': sim,
  'broken_fabric': sim,
  'hang': sim,
  'watch': daemon,
  'job_trials': sim,
  'fleet': sim,
  'drift': sim,
  'proof': sim,
  'compare': sim,
  'slow_fabric': sim,
  'bottleneck': sim,
  'small_leaves': sim,
  'links': sim,
  'gpu_checks': sim,
  'gpu_baseline': sim,
  'pair_baseline': sim,
  'baseline': sim,
  'gpu_errors': daemon,
  'kernel_log': worker,
  'model': daemon,
  'known_errors': daemon,
  'plan': proto,
  'hostlist': proto,
  'hostfile': proto,
  'topology': daemon,
  'util': proto,
  'units': proto,
  'mask': proto,
  'output': pgctl,
  'job_output': pgctl,
  'brief': pgctl,
  'slurm': [pgctl, daemon],
  'cpu_backend': worker,
  'pattern': worker,
  'pg': [worker, daemon],
  'pg_rules': daemon,
  'split': [worker, daemon],
  'nccl_log': worker,
  'transport_row': worker,
  'board': worker,
  'job_name': proto,
  'early_ends': daemon,
  'agent': worker,
  'watcher': worker,
  'hidden_waits': worker,
  'host': worker,
  'preflight': sim,
  'wiring': daemon,
  'underspeed': daemon,
  'affinity': worker,
  'sweep': proto,
  'collective_rule': daemon,
  'vary': sim,
}

foreach name, code : unit_tests
  test(name, executable(name + '_test', name + '_test.c', dependencies: [code, cmocka]), timeout: 900)
endforeach

foreach name : ['plugin_calls', 'plugin_process']
  test(
    name,
    executable(name + '_test', name + '_test.c', dependencies: [proto, standin_nccl, cmocka]),
    env: {'NCCL_PROFILER_PLUGIN': plugin.full_path()},
    depends: plugin,
    timeout: 900,
  )
endforeach

if have_cuda
  test(
    'nccl_library',
    executable('nccl_library_test', 'nccl_library_test.c', dependencies: [worker, cmocka]),
    args: shared_module('old_nccl', 'old_nccl.c'),
  )
endif
