daemon_sources += files(
  'candidates.c',
  'members.c',
  'queue.c',
  'requests.c',
  'run.c',
  'scheduler.c',
  'scheduler_env.c',
  'skim.c',
  'submission.c',
  'task.c',
  'worker_messages.c',
  'workers.c',
)
