seams = []
foreach name : ['channel_follow', 'channel_supervise', 'future_wait', 'group_channel', 'work_wait']
  seams += '-Wl,--wrap=' + name
endforeach

executable(
  'pgworker-broken',
  meson.project_source_root() / 'worker/main.c',
  'breaks.c',
  dependencies: worker,
  link_args: seams,
)
