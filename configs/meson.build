data = get_option('datadir')
units = [
  'pgstore-nightly.service',
  'pgstore-nightly.timer',
  'pgstore-prepare.service',
  'pgstored.service',
  'pgworker.service',
]

# The script that points the units at a moved tarball also points them at the prefix.
custom_target(
  'units',
  input: units,
  output: units,
  command: [
    find_program('pgstore-install-units'),
    ['--bindir', get_option('prefix') / get_option('bindir')],
    ['--write-to', '@OUTDIR@'],
  ],
  install: true,
  install_dir: 'lib/systemd/system',
)
install_data(
  units,
  'Containerfile',
  'alerts.yaml',
  'kubernetes.yaml',
  'pgstore-check.sbatch',
  install_dir: data / 'pgstore',
)
install_data(
  'pgstore-hook',
  'pgstore-install-units',
  install_dir: data / 'pgstore',
  install_mode: 'rwxr-xr-x',
)
install_subdir('plans', install_dir: data / 'pgstore')
foreach name : programs.keys()
  install_data('completion.bash', rename: name, install_dir: data / 'bash-completion/completions')
endforeach
