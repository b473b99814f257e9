# shellcheck shell=bash
# What quickstart, check and package share: packages, finding CUDA, and building.
# Source it from the top of the checkout.

library_packages=(libcjson-dev libevent-dev libhwloc-dev libsodium-dev libsqlite3-dev libssl-dev
    libyaml-dev uthash-dev)
# shellcheck disable=SC2034 # for the scripts that source this
build_packages=(gcc g++ libc6-dev meson ninja-build pkg-config help2man "${library_packages[@]}")
# shellcheck disable=SC2034 # likewise
cuda_packages=(cuda-nvcc-tools cuda-nvcc-impl cuda-cudart-dev cuda-cudart-static cuda-cupti-dev
    cuda-nvtx-dev nccl)

say() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
}

die() {
    say "$@"
    exit 2
}

have() {
    command -v "$1" >/dev/null
}

# Runs a command, and shows its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || {
        printf '%s\n' "$output" >&2
        return 1
    }
}

install_packages() {
    local package missing=() as_root=()
    if ! have dpkg-query; then
        say "this is not Debian or Ubuntu; assuming that you have the likes of: $*"
        return
    fi
    for package; do
        [[ $(dpkg-query -Wf '${Status}' "$package" 2>/dev/null) == *' installed' ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        have sudo || die "ask an administrator to run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    say "installing ${missing[*]}"
    local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300)
    quietly "${apt[@]}" update || say "could not refresh the package lists; trying those at hand"
    quietly "${apt[@]}" install -y --no-install-recommends "${missing[@]}" ||
        die "could not install ${missing[*]}"
}

# Usage: conda_create FOLDER PACKAGE...
# Rattler is the library beneath the newer conda tools; it serves where none is installed.
conda_create() {
    local tool
    for tool in micromamba mamba conda; do
        if have "$tool"; then
            quietly "$tool" create --yes --override-channels --channel conda-forge --prefix "$@"
            return
        fi
    done
    install_packages python3-venv
    python3 -m venv build/rattler && build/rattler/bin/pip install --quiet py-rattler &&
        build/rattler/bin/python - "$@" <<'EOF'
import asyncio, sys, rattler
machine = rattler.VirtualPackage.detect()
records = asyncio.run(rattler.solve(["conda-forge"], sys.argv[2:], virtual_packages=machine))
asyncio.run(rattler.install(records, sys.argv[1], show_progress=False))
EOF
}

# Usage: unpack_debian FOLDER ARCHITECTURE PACKAGE...
# Debian 12's packages, whatever this machine runs. Nothing is installed, and none of their scripts runs.
unpack_debian() {
    local folder=$1 architecture=$2 link
    shift 2
    install_packages mmdebstrap debian-archive-keyring
    rm -rf "$folder" && mkdir -p "$folder"
    quietly mmdebstrap --mode=chrootless --skip=check/chrootless --variant=extract \
        --keyring=/usr/share/keyrings/debian-archive-keyring.gpg "--architectures=$architecture" \
        "--include=$*" bookworm "$folder" || return
    find "$folder" -type l -lname '/*' | while read -r link; do
        ln -sfnr "$folder$(readlink "$link")" "$link"
    done
}

gpu_count() {
    local present visible
    present=$(timeout 60 nvidia-smi -L 2>/dev/null | grep -c '^GPU') || true
    visible=$(tr ',' '\n' <<<"${CUDA_VISIBLE_DEVICES-}" | grep -c '^[^-]') || true
    if [[ -v CUDA_VISIBLE_DEVICES ]] && ((visible < present)); then
        echo "$visible"
    else
        echo "$present"
    fi
}

# The folders into which pip puts NVIDIA's wheels, for the active Python.
wheel_folders() {
    python3 -c 'import nvidia; print(*nvidia.__path__, sep="\n")' 2>/dev/null || true
}

# Prints the first of the folders that holds the file.
first_with() {
    local file=$1 folder
    shift
    for folder; do
        if [[ -n $folder && -e $folder/$file ]]; then
            echo "$folder"
            return
        fi
    done
}

# Sets toolkit and nccl to folders, or to nothing.
find_cuda() {
    local on_path='' folder wheels=()
    [[ -z ${CUDA_HOME-} || -x $CUDA_HOME/bin/nvcc ]] || say "CUDA_HOME=$CUDA_HOME has no bin/nvcc"
    [[ -z ${NCCL_HOME-} || -e $NCCL_HOME/include/nccl.h ]] ||
        say "NCCL_HOME=$NCCL_HOME has no include/nccl.h"
    have nvcc && on_path=$(dirname "$(dirname "$(readlink -f "$(command -v nvcc)")")")
    while read -r folder; do
        wheels+=("$folder"/cu[0-9]* "$folder/nccl")
    done < <(wheel_folders)
    local usual=("${CONDA_PREFIX-}" /usr/local/cuda /usr "${wheels[@]}" "$PWD/build/cuda")
    toolkit=$(first_with bin/nvcc "${CUDA_HOME-}" "${CUDA_PATH-}" "$on_path" "${usual[@]}")
    nccl=$(first_with include/nccl.h "${NCCL_HOME-}" "$toolkit" "${usual[@]}")
}

# Usage: build FOLDER [MESON-OPTION]...
# With CUDA if find_cuda found it.
build() {
    local folder=$1 options=(-Dcuda=disabled)
    shift
    if [[ -n ${toolkit-} && -n ${nccl-} ]]; then
        options=(-Dcuda=enabled "-Dtoolkit_home=$toolkit" "-Dnccl_home=$nccl")
    fi
    [[ ! -e $folder/build.ninja ]] || options+=(--reconfigure)
    quietly meson setup "$folder" "${options[@]}" "$@" && quietly ninja -C "$folder"
}
