# Manual pages are made from --help, so that the two cannot differ.
pages = {
  'pgstored': 'coordinate and judge checks of a GPU cluster',
  'pgworker': 'run pgstore probes on this host',
  'pgctl': 'check a GPU cluster, and show the results',
  'pgctl bench': 'time a collective, as nccl-tests does',
  'pgctl cancel': 'stop a run',
  'pgctl compare': 'compare the speeds of two runs',
  'pgctl gate': 'check the GPUs of a Slurm job, and requeue it without bad nodes',
  'pgctl hook': 'check a free Slurm node, and drain it if it is faulty',
  'pgctl hosts': 'say which hosts are bad now, why, and since when',
  'pgctl plans': 'list the built-in plans',
  'pgctl probes': 'list the probes and their parameters',
  'pgctl recover': 'save a run that pgctl left unsaved when it died',
  'pgctl prune': 'delete old runs',
  'pgctl report': 'write a run as one HTML page',
  'pgctl results': 'print the measurements of a run',
  'pgctl run': 'run a plan and give its verdict',
  'pgctl runs': 'list past runs',
  'pgctl status': 'show the workers and the current run',
  'pgctl store': 'inspect the key-value store',
  'pgctl topology': 'check a topology file, and show its switches',
  'pgctl watch': 'run a job, and name the rank behind a hang or a slowdown',
}

help2man = find_program('help2man', required: false)
if help2man.found() and not meson.is_cross_build()
  foreach command, purpose : pages
    custom_target(
      output: command.replace(' ', '-') + '.1',
      command: [
        help2man,
        '--no-info',
        '--name=' + purpose,
        '--version-string=' + meson.project_version(),
        '--source=pgstore ' + meson.project_version(),
        '--opt-include=@INPUT@',
        command,
      ],
      input: 'see-also.man',
      env: {'PATH': meson.project_build_root() + ':/usr/bin:/bin'},
      depends: programs[command.split()[0]],
      capture: true,
      install: true,
      install_dir: get_option('mandir') / 'man1',
    )
  endforeach
else
  warning('manual pages need help2man')
endif

# Beside the README, as in the checkout, so that the links hold.
install_subdir(
  '.',
  exclude_files: ['meson.build', 'see-also.man'],
  install_dir: get_option('datadir') / 'doc/pgstore/docs',
)
