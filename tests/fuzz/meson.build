# NAME_fuzz.c, with the words in NAME.dict: the part that it feeds, and a folder of first inputs.
fuzzers = {
  'board': [worker, []],
  'c10d': [daemon, []],
  'control': [daemon, meson.current_source_dir() / 'conversations'],
  'hostfile': [proto, meson.current_source_dir() / 'hostfiles'],
  'hostlist': [proto, []],
  'mask': [proto, []],
  'records': [proto, []],
  'topology': [proto, meson.current_source_dir() / 'topologies'],
  'plan': [proto, meson.project_source_root() / 'configs/plans'],
}

foreach name, parts : fuzzers
  fuzzer = executable(
    name + '_fuzz',
    name + '_fuzz.c',
    dependencies: parts[0],
    link_args: '-fsanitize=fuzzer',
  )
  # libFuzzer adds what it finds to the first folder.
  corpus = meson.current_build_dir() / name + '-corpus'
  run_command('mkdir', '-p', corpus, check: true)
  dictionary = meson.current_source_dir() / name + '.dict'
  test(
    name + '_fuzz',
    fuzzer,
    args: ['-max_total_time=5', '-close_fd_mask=2', '-dict=' + dictionary, corpus, parts[1]],
    suite: 'fuzz',
    timeout: 120,
  )
endforeach
