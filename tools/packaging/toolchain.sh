# shellcheck shell=bash
# What the packages are built with: conda-forge's compiler, glibc 2.28 and CUDA 12, and Debian 12's
# libraries.
#
# A static library names no version of glibc, so Debian's link against 2.28 as long as they call
# nothing newer. They are linked in because NCCL's network plug-ins run in the worker's process,
# and must get the site's own hwloc and OpenSSL. Two are bundled: Debian has no static cJSON, and
# its libevent needs glibc 2.36.

# shellcheck source=tools/setup.sh
source tools/setup.sh

machine=$(uname -m)
case $machine in
x86_64) conda_platform=linux-64 debian_architecture=amd64 ;;
aarch64) conda_platform=linux-aarch64 debian_architecture=arm64 ;;
*) die "packages can be built on x86_64 and aarch64, and this is $machine" ;;
esac

toolchain=$PWD/build/toolchain
conda=$toolchain/conda
debian=$toolchain/debian/usr
debian_lib=$debian/lib/$machine-linux-gnu
compiler=$conda/bin/$machine-conda-linux-gnu-gcc
# shellcheck disable=SC2034 # for tools/package
bundled=("$debian_lib/libcjson.so.1" "$conda/lib/libevent-2.1.so.7")

# Usage: describe_library NAME VERSION FILE...
describe_library() {
    printf '%s\n' "Name: $1" "Description: $1" "Version: $2" "Libs: ${*:3}" \
        >"$toolchain/pkgconfig/$1.pc"
}

# Usage: describe_debian_library NAME FILE...
describe_debian_library() {
    describe_library "$1" "$(sed -n 's/^Version: *//p' "$debian_lib/pkgconfig/$1.pc")" "${@:2}"
}

describe_libraries() {
    mkdir -p "$toolchain/pkgconfig"
    "$compiler" -fPIC -c tools/packaging/no_udev.c -o "$toolchain/no_udev.o"
    ar rs "$debian_lib/libhwloc.a" "$toolchain/no_udev.o"
    describe_debian_library hwloc "$debian_lib/libhwloc.a"
    describe_debian_library libcjson "$debian_lib/libcjson.so"
    describe_debian_library libcrypto "$debian_lib/libcrypto.a"
    describe_debian_library libsodium "$debian_lib/libsodium.a"
    describe_debian_library sqlite3 "$debian_lib/libsqlite3.a" -ldl
    describe_debian_library yaml-0.1 "$debian_lib/libyaml.a"
    describe_library libevent 2.1 "$conda/lib/libevent.so"
    cp -r "$conda/include/event2" "$debian/include"
}

# Usage: copy_conda_notice PACKAGE NAME
copy_conda_notice() {
    local unpacked
    unpacked=$(sed -n 's/^ *"extracted_package_dir": "\(.*\)".*/\1/p' "$conda/conda-meta/$1"-[0-9]*.json)
    cat "$unpacked"/info/licenses/* >"$toolchain/notices/$2.txt"
}

collect_notices() {
    local pair
    mkdir -p "$toolchain/notices"
    for pair in libcjson1:cJSON libhwloc15:hwloc libsodium23:libsodium libsqlite3-0:SQLite \
        libssl3:OpenSSL libyaml-0-2:libyaml uthash-dev:uthash; do
        cp "$debian/share/doc/${pair%:*}/copyright" "$toolchain/notices/${pair#*:}.txt"
    done
    sed '/\*\//q' "$conda"/targets/*/include/nvtx3/nvToolsExt.h >"$toolchain/notices/NVTX.txt"
    # These two only point to their licence's text.
    tee -a "$toolchain"/notices/{NVTX,OpenSSL}.txt </usr/share/common-licenses/Apache-2.0 >/dev/null
    cat "$conda"/*-linux-gnu/sysroot/usr/share/licenses/glibc/{LICENSES,COPYING.LIB} >"$toolchain/notices/glibc.txt"
    copy_conda_notice libevent libevent
    copy_conda_notice cuda-cudart-static CUDA
    copy_conda_notice nccl NCCL
}

# About 2 GB, kept for the next build until this file changes.
fetch_toolchain() {
    local recipe
    recipe=$(cat tools/packaging/{toolchain.sh,no_udev.c} | sha256sum)
    [[ $(cat "$toolchain/recipe" 2>/dev/null) != "$recipe" ]] || return 0
    say "fetching a compiler, glibc 2.28, CUDA 12 and the libraries into build/toolchain"
    rm -rf "$toolchain"
    mkdir -p "$toolchain"
    conda_create "$conda" "sysroot_$conda_platform=2.28" "gcc_impl_$conda_platform=13" \
        "gxx_impl_$conda_platform=13" 'cuda-version>=12.8,<13' "${cuda_packages[@]}" 'libevent=2.1' ||
        die "could not fetch conda-forge's packages"
    unpack_debian "$toolchain/debian" "$debian_architecture" "${library_packages[@]/libevent-dev/}" ||
        die "could not fetch Debian's packages"
    describe_libraries
    collect_notices
    echo "$recipe" >"$toolchain/recipe"
}

# Usage: build_with_toolchain FOLDER [MESON-OPTION]...
# Debian's headers come last, so that glibc's are those of 2.28.
build_with_toolchain() {
    local headers=("$debian/include"{,"/$machine-linux-gnu"})
    CC=$compiler NVCC_CCBIN=${compiler%gcc}g++ CPPFLAGS=${headers[*]/#/-idirafter} CFLAGS='' LDFLAGS='' \
        PKG_CONFIG_PATH='' PKG_CONFIG_LIBDIR=$toolchain/pkgconfig toolkit=$conda nccl=$conda \
        build "$@" -Dportable=true
}
