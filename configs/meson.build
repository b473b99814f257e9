data = get_option('datadir')
install_data(
  'pgstore-nightly.service',
  'pgstore-nightly.timer',
  'pgstored.service',
  'pgworker.service',
  install_dir: get_option('prefix') / 'lib/systemd/system',
)
install_data('kubernetes.yaml', 'pgstore-check.sbatch', install_dir: data / 'pgstore')
install_data('alerts.yaml', install_dir: data / 'pgstore')
install_data('pgstore-hook', install_dir: data / 'pgstore', install_mode: 'rwxr-xr-x')
install_subdir('plans', install_dir: data / 'pgstore')
foreach name : programs.keys()
  install_data('completion.bash', rename: name, install_dir: data / 'bash-completion/completions')
endforeach
