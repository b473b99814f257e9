# Finds the toolkit, and sets have_cuda. With it come cuda_include_dir, cuda_library_dirs and
# cuda_homes, the prefixes under which the toolkit's other parts may lie.
have_cuda = false
cuda_option = get_option('cuda')
if cuda_option.disabled()
  subdir_done()
endif

homes = {}
foreach name, variable : {'toolkit_home': 'CUDA_HOME', 'nccl_home': 'NCCL_HOME'}
  from_environment = run_command('printenv', variable, check: false).stdout().strip()
  homes += {name: get_option(name) != '' ? get_option(name) : from_environment}
endforeach

nvcc_places = homes['toolkit_home'] != '' ? [homes['toolkit_home'] / 'bin/nvcc'] : []
if get_option('toolkit_home') == ''
  nvcc_places += ['nvcc', '/usr/local/cuda/bin/nvcc']
endif
nvcc = find_program(nvcc_places, required: cuda_option.enabled() or get_option('toolkit_home') != '')
if not nvcc.found()
  subdir_done()
endif

# NVIDIA's installers, conda, and distributions each have their own layout.
cuda_homes = []
real_nvcc = run_command('realpath', nvcc.full_path(), check: true).stdout().strip()
foreach path : [nvcc.full_path(), real_nvcc]
  home = fs.parent(fs.parent(path))
  cuda_homes += [home / 'targets' / host_machine.cpu_family() + '-linux']
  cuda_homes += [home / 'targets/sbsa-linux', home]
endforeach

cuda_include_dir = ''
cuda_library_dirs = []
foreach home : cuda_homes
  if cuda_include_dir == '' and fs.exists(home / 'include/cuda_runtime_api.h')
    cuda_include_dir = home / 'include'
  endif
  cuda_library_dirs += [home / 'lib64', home / 'lib']
endforeach

nccl_prefix = ''
nccl_homes = homes['nccl_home'] != '' ? [homes['nccl_home']] : []
foreach home : nccl_homes + cuda_homes + ['/usr/local', '/usr']
  if nccl_prefix == '' and fs.exists(home / 'include/nccl.h')
    nccl_prefix = home
  endif
endforeach

cudart = cc.find_library('cudart_static', dirs: cuda_library_dirs, required: false)
known_architectures = run_command(nvcc, '--list-gpu-code', check: false).stdout().split()
architectures = []
foreach architecture : get_option('gpu_architectures')
  if 'sm_' + architecture in known_architectures
    architectures += architecture
  endif
endforeach

lacking = ''
if cuda_include_dir == '' or not cudart.found()
  lacking = 'the CUDA runtime is not installed beside ' + nvcc.full_path()
elif nccl_prefix == ''
  lacking = 'nccl.h was not found; set -Dnccl_home'
elif architectures.length() == 0
  lacking = 'this nvcc knows none of -Dgpu_architectures'
endif
if lacking != ''
  assert(not cuda_option.enabled(), lacking)
  warning('Building without the cuda backend: ' + lacking)
  subdir_done()
endif
have_cuda = true

nvcc_flags = ['-O2', '-std=c++17', '-Wno-deprecated-gpu-targets', '-I' + meson.project_source_root()]
nvcc_flags += ['-Xcompiler', '-fPIC,-fno-exceptions,-fno-threadsafe-statics']
nvcc_flags += get_option('werror') ? ['-Werror', 'all-warnings'] : []
foreach architecture : architectures
  nvcc_flags += ['-gencode', 'arch=compute_@0@,code=sm_@0@'.format(architecture)]
endforeach
nvcc_flags += ['-gencode', 'arch=compute_@0@,code=compute_@0@'.format(architectures[-1])]

# Not meson's cuda language, which misses changes to headers and needs libcudart at run time.
foreach name : ['kernels', 'peer_kernels', 'test_kernels']
  worker_sources += custom_target(
    input: name + '.cu',
    output: name + '.o',
    depfile: name + '.d',
    command: [nvcc, nvcc_flags, '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
  )
endforeach

cuda_flags = ['-DHAVE_CUDA']
cuda_flags += cuda_include_dir == '/usr/include' ? [] : ['-isystem' + cuda_include_dir]
cuda_flags += ['-idirafter' + nccl_prefix / 'include']
if cc.has_header('nvtx3/nvToolsExt.h', args: cuda_flags)
  cuda_flags += '-DHAVE_NVTX'
else
  warning('NVTX was not found, so profilers will show no ranges')
endif

toolkit_prefix = ''
foreach home : cuda_homes + ['/usr']
  foreach folder : [home / 'include', home / 'extras/CUPTI/include']
    if toolkit_prefix == '' and fs.exists(folder / 'cupti.h')
      toolkit_prefix = home
      cuda_flags += ['-DHAVE_CUPTI', '-idirafter' + folder]
    endif
  endforeach
endforeach
if toolkit_prefix == ''
  warning('cupti.h was not found, so the stream-trace probe will be skipped')
endif

# On another machine these folders may be anybody's, so a package must load nothing from them.
foreach name, prefix : {'NCCL': nccl_prefix, 'TOOLKIT': toolkit_prefix}
  cuda_flags += '-DBUILD_@0@_PREFIX="@1@"'.format(name, get_option('portable') ? '' : prefix)
endforeach

worker_needs += declare_dependency(
  compile_args: cuda_flags,
  dependencies: [cudart, threads, cc.find_library('rt', required: false)],
)
worker_sources += files(
  'codes.c',
  'comm.c',
  'comm_id.c',
  'cublas.c',
  'cuda.c',
  'debug_log.c',
  'library.c',
  'matrices.c',
  'memory_tests.c',
  'peers.c',
  'runtime.c',
  'toolkit.c',
  'trace.c',
)
