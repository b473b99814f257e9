project(
  'pgstore',
  'c',
  version: '0.2.0',
  meson_version: '>=0.61',
  default_options: ['c_std=c11', 'warning_level=2', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
fs = import('fs')

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DPGSTORE_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-Wshadow',
    '-Wvla',
    '-Wstrict-prototypes',
    '-Wmissing-prototypes',
    '-Wformat=2',
    '-Wno-format-truncation',
    '-Wno-missing-field-initializers',
    '-Wno-unused-parameter',
  ),
  language: 'c',
)

if get_option('fuzz')
  sanitizers = [
    '-fsanitize=fuzzer-no-link,address,undefined',
    '-fno-sanitize=pointer-overflow', # clang counts NULL + 0, the end of every empty array
    '-fno-sanitize-recover=all',
  ]
  add_project_arguments(sanitizers, language: 'c')
  add_project_link_arguments(sanitizers, language: 'c')
endif

root = include_directories('.')
threads = dependency('threads')

# Turns a text file into `const unsigned char embedded_NAME_EXTENSION[]`.
embed = generator(
  find_program('tools/embed'),
  output: '@PLAINNAME@.c',
  arguments: ['@INPUT@', '@OUTPUT@'],
)

subdir('proto')
subdir('daemon')
subdir('worker')
subdir('tools/pgctl')

# Side by side in the build folder, as they are once installed: pgctl starts the other two.
programs = {}
foreach name, program : {
  'pgstored': {'main': 'daemon/main.c', 'needs': daemon},
  'pgworker': {'main': 'worker/main.c', 'needs': worker},
  'pgctl': {'main': 'tools/pgctl/main.c', 'needs': pgctl},
}
  programs += {
    name: executable(
      name,
      [program['main'], commit_source],
      c_args: '-DBACKENDS="@0@"'.format(have_cuda ? 'cuda cpu' : 'cpu'),
      dependencies: program['needs'],
      install: true,
    ),
  }
endforeach

# NCCL closes it with its last communicator, and the board must outlast that.
plugin = shared_module(
  'nccl-profiler-pgstore',
  plugin_sources,
  board_writer_sources,
  'proto/plan/collective.c',
  gnu_symbol_visibility: 'hidden',
  c_args: '-ffunction-sections',
  link_args: ['-Wl,-z,nodelete', '-Wl,--gc-sections'],
  dependencies: cc.find_library('dl', required: false),
  install: true,
)

subdir('configs')
subdir('docs')
subdir('tests')
install_data('CHANGELOG.md', 'README.md', install_dir: get_option('datadir') / 'doc/pgstore')
