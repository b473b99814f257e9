worker_sources += files(
  'board_view.c',
  'command.c',
  'daemon_link.c',
  'dialer.c',
  'hidden_waits.c',
  'host_faults.c',
  'init_log.c',
  'job_environment.c',
  'job_process.c',
  'life.c',
  'listener.c',
  'local_job.c',
  'log_file.c',
  'log_relay.c',
  'process_tree.c',
  'rank_search.c',
  'signal_relay.c',
  'site.c',
  'stack.c',
  'usage.c',
  'watcher.c',
  'wrapper.c',
)

# So that an installed tree finds its plug-in wherever it is moved.
worker_sources += configure_file(
  output: 'libdir.c',
  capture: true,
  command: [
    'sh',
    '-c',
    'printf \'const char libdir_from_bindir[] = "%s";\\n\' "$(realpath -ms --relative-to="$1" "$2")"',
    'sh',
    get_option('prefix') / get_option('bindir'),
    get_option('prefix') / get_option('libdir'),
  ],
)
