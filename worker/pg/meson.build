worker_sources += files(
  'board.c',
)
