worker_sources += files(
  'board.c',
  'channel.c',
  'direct.c',
  'group.c',
  'meeting.c',
  'progress.c',
  'teardown.c',
  'watchdog.c',
  'work.c',
)
