seams = []
foreach name : ['communicator_follow', 'communicator_supervise', 'future_wait', 'group_communicator', 'work_wait']
  seams += '-Wl,--wrap=' + name
endforeach

executable(
  'pgworker-broken',
  meson.project_source_root() / 'worker/main.c',
  'breaks.c',
  dependencies: worker,
  link_args: seams,
)
