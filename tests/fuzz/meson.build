# NAME_fuzz.c with the words in NAME.dict, and the part that it feeds.
fuzzers = {
  'c10d': daemon,
  'hostlist': proto,
  'plan': proto,
}

foreach name, code : fuzzers
  fuzzer = executable(
    name + '_fuzz',
    name + '_fuzz.c',
    dependencies: code,
    link_args: '-fsanitize=fuzzer',
  )
  test(
    name + '_fuzz',
    fuzzer,
    args: ['-max_total_time=5', '-dict=' + meson.current_source_dir() / name + '.dict'],
    suite: 'fuzz',
    timeout: 120,
  )
endforeach
