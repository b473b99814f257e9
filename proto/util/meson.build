proto_sources += files(
  'base.c',
  'buf.c',
  'clock.c',
  'condition.c',
  'descriptors.c',
  'error.c',
  'file.c',
  'installation.c',
  'json.c',
  'json_parse.c',
  'log.c',
  'looks.c',
  'map.c',
  'mask.c',
  'mask_hashes.c',
  'mask_lines.c',
  'mask_words.c',
  'options.c',
  'processes.c',
  'secrets.c',
  'signal_observer.c',
  'slurm_steps.c',
  'speed.c',
  'stats.c',
  'text.c',
  'units.c',
  'variables.c',
  'version.c',
)

# So that an installed tree finds its plug-in wherever it is moved.
proto_sources += configure_file(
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

# Naming .git keeps an unpacked release from taking the commit of a repository around it.
git = find_program('git', required: false)
checkout = ['--git-dir=' + meson.project_source_root() / '.git', '--work-tree=' + meson.project_source_root()]
describe = ['describe', '--always', '--dirty', '--abbrev=7', '--exclude=*']
commit_source = vcs_tag(
  command: git.found() ? [git.full_path(), checkout, describe] : ['false'],
  fallback: '',
  input: 'commit.c.in',
  output: 'commit.c',
)
