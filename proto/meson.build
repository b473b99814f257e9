proto_sources = []
subdir('util')
subdir('board')
subdir('wire')
subdir('plan')
subdir('model')
subdir('report')

# uthash is one header, and ships no pkg-config file.
cc.has_header('uthash.h', required: true)
proto_needs = [
  dependency('libcjson'),
  dependency('libsodium'),
  dependency('yaml-0.1'),
  cc.find_library('m'),
  threads,
]
proto = declare_dependency(
  link_with: static_library(
    'proto',
    proto_sources,
    include_directories: root,
    dependencies: proto_needs,
  ),
  include_directories: root,
  dependencies: proto_needs,
)
