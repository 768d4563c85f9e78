# shellcheck shell=bash
# Installs what is missing and builds, for the scripts that source this file. All that it has to
# say goes to stderr, and it leaves stdin alone.

set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$root/build
deps=$root/.deps
venv=$deps/venv
missing=()
sanitized=false

say() {
    echo "ampc: $*" >&2
}

die() {
    say "$@"
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

# Runs a command, and shows its output only if it fails, less ninja's count of steps.
quietly() {
    local output
    output=$("$@" 2>&1 </dev/null) && return
    sed '/^\[[0-9]*\/[0-9]*\] /d' <<<"$output" >&2
    return 1
}

# Runs a function while no other script does, so that two may start at once.
exclusively() (
    if has flock; then
        exec 9<"$root/meson.build"
        flock 9
    fi
    "$@"
)

# need PACKAGE TEST...: notes the Debian package unless the test passes. Testing for what a package
# provides lets other systems, and software installed by hand, count too.
need() {
    "${@:2}" >/dev/null 2>&1 </dev/null || missing+=("$1")
}

has_header() {
    echo "#include <$2>" | "$1" -fopenmp -E -x c -
}

need_build_packages() {
    need gcc has "${CC:-cc}"
    need libc6-dev has_header "${CC:-cc}" stdio.h
    need meson has meson
    need ninja-build has ninja
    need pkg-config has pkg-config
    need patchelf has patchelf
    need protobuf-c-compiler has protoc-c
    need libprotobuf-c-dev pkg-config --exists libprotobuf-c
    need libzip-dev pkg-config --exists libzip
    need libjansson-dev pkg-config --exists jansson
}

has_mpi() {
    pkg-config --exists mpi-c || pkg-config --exists ompi-c || pkg-config --exists mpich
}

need_mpi_packages() {
    need libopenmpi-dev has_mpi
    need openmpi-bin has mpirun
}

need_sanitizer_packages() {
    need clang has clang
    need libclang-rt-dev compgen -G '/usr/lib/llvm-*/lib/clang/*/lib/linux/libclang_rt.fuzzer-*'
    need libomp-dev compgen -G '/usr/lib/llvm-*/lib/clang/*/include/omp.h'
    need llvm has llvm-symbolizer
}

need_test_packages() {
    ! $sanitized || need_sanitizer_packages
    need strace has strace
    need_build_packages
    need_mpi_packages
    need libcriterion-dev pkg-config --exists criterion
    need g++ has c++
    need libmicrohttpd-dev pkg-config --exists libmicrohttpd
    need man-db has man
    need python3-dev test -e "$(python3 -c 'import sysconfig as s; print(s.get_path("include"))')/Python.h"
    # libzip.pc names these for static linking, though its package does not depend on them.
    need libbz2-dev has_header "${CC:-cc}" bzlib.h
    need libssl-dev pkg-config --exists libssl
    need chromium-headless-shell has chromium-headless-shell
    need libonnx-testdata test -d /usr/share/libonnx-testdata
    [[ -x $venv/bin/pip ]] || need python3-venv python3 -c 'import ensurepip'
}

need_lint_packages() {
    need git has git
    need clang-format has clang-format
    need clang-tidy has clang-tidy
    need libomp-dev compgen -G '/usr/lib/llvm-*/lib/clang/*/include/omp.h'
    need shellcheck has shellcheck
}

install_packages() {
    ((${#missing[@]})) || return 0
    local advice="install these Debian packages, or your system's like them: ${missing[*]}"
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
    has apt-get || die "$advice"
    if ((EUID != 0)); then
        has sudo || die "$advice"
        apt=(sudo "${apt[@]}")
    fi
    say "installing with apt-get: ${missing[*]}"
    # One broken source fails the update, though the others may well have the packages.
    quietly "${apt[@]}" update || true
    quietly "${apt[@]}" install -y --no-install-recommends "${missing[@]}" || die "$advice"
    missing=()
}

# Whether oneDNN is new enough: under the given prefix, or else the system's.
has_onednn() {
    "${CC:-cc}" "$root/tools/onednn_probe.c" -o /dev/null \
        ${1:+-I"$1/include" -L"$1/lib" -L"$1/lib64"} -ldnnl 2>/dev/null
}

install_onednn() {
    local prefix=$deps/onednn
    if [[ -e $prefix ]]; then
        has_onednn "$prefix" || die "$prefix holds no oneDNN 3.11 or newer; remove it and try again"
        return
    fi
    has_onednn && return
    if has apt-get; then
        need ca-certificates test -s /etc/ssl/certs/ca-certificates.crt
        install_packages
    fi
    say "installing oneDNN from conda-forge, into .deps/onednn"
    quietly "$root/package/onednn/fetch" "$prefix" ||
        die "oneDNN 3.11 or newer is needed: install it on the system or under $prefix, or" \
            "try again with a working micromamba, mamba or conda"
}

# From conda-forge, since Debian's is too old to parse the report page's scripts.
install_eslint() {
    local prefix=$deps/eslint version=10.1.0
    compgen -G "$prefix/conda-meta/eslint-$version-*" >/dev/null && return
    say "installing ESLint from conda-forge, into .deps/eslint"
    rm -rf "$prefix"
    quietly "$root/package/conda-forge" "$prefix" "eslint=$version" ||
        die "ESLint could not be installed; that needs a working micromamba, mamba or conda"
}

# Installs a file of Python requirements into the venv, unless that very file was installed.
install_requirements() {
    local stamp=$venv/${1//\//-}
    cmp -s "$root/$1" "$stamp" && "$venv/bin/python" -c '' 2>/dev/null && return
    say "installing with pip: $1, into .deps/venv"
    "$venv/bin/python" -m pip --version >/dev/null 2>&1 || quietly python3 -m venv --clear "$venv"
    quietly "$venv/bin/python" -m pip install --requirement "$root/$1" ||
        die "pip could not install $1, which needs Python 3.11 or newer"
    cp "$root/$1" "$stamp"
}

# The judges: the packages, the newest onnx's node tests as files, and the oldest versions.
install_oracles() {
    install_requirements tests/requirements.txt
    local pins=("$root"/tests/requirements{,-oldest}.txt) oracles=$deps/oracles
    cat "${pins[@]}" | cmp -s - "$oracles/pins" && return
    say "installing with pip: tests/requirements-oldest.txt, into .deps/oracles"
    rm -rf "$oracles"
    quietly "$venv/bin/python" -m pip install --no-deps --no-compile --target "$oracles/oldest" \
        --requirement "${pins[1]}" || die "pip could not install tests/requirements-oldest.txt"
    "$venv/bin/python" "$root/tools/write_node_tests.py" "$oracles/node-tests"
    cat "${pins[@]}" >"$oracles/pins"
}

# A build folder that is there keeps its options. A new one lets warnings pass, since another
# compiler's new warning should not stop a user; CI makes them errors.
configure() {
    [[ -e $build/build.ninja ]] && return
    install_onednn
    if $sanitized; then
        configure_sanitized
    else
        quietly meson setup "$build" "$root" -Dwerror=false
    fi
}

# From here on, build and test in a second folder. A sanitizer's exit status is none of ampc's.
use_sanitizers() {
    sanitized=true
    build=$root/build-sanitized
    export AMPC=$build/ampc
    export ASAN_OPTIONS=allocator_may_return_null=1:exitcode=99
    export UBSAN_OPTIONS=print_stacktrace=1:exitcode=99
}

# One build serves the tests and the fuzzers. oneDNN needs GCC's OpenMP runtime, for which clang
# makes no code, so here the ranges of ampc's own parallel loops run one after another.
configure_sanitized() {
    local flags='-fsanitize=fuzzer-no-link -fopenmp=libgomp'
    CC=clang quietly meson setup "$build" "$root" -Doptimization=1 -Ddebug=false \
        -Db_sanitize=address,undefined -Db_lundef=false -Dc_link_args="$flags" \
        -Dc_args="$flags -fno-sanitize-recover=all -gline-tables-only"
}

has_target() {
    grep -q "^build $1:" "$build/build.ninja"
}

# MPI may have come after the build folder.
configure_with_mpi() {
    configure
    has_target ampc-mpi.so && return
    grep -qx 'mpi = disabled' "$build/meson-private/cmd_line.txt" && return
    ! has_mpi 2>/dev/null || quietly meson setup --reconfigure "$build" "$root"
}

configure_with_tests() {
    configure_with_mpi
    # Criterion may have come after the build folder.
    grep -q 'tests/unit/unit_tests' "$build/build.ninja" ||
        quietly meson setup --reconfigure "$build" "$root" -Dunit_tests=enabled
}

compile() {
    [[ $(ninja -C "$build" -n "$@" 2>&1) == *'no work to do'* ]] && return
    say "building"
    if [[ -t 2 ]]; then
        ninja -C "$build" "$@" >&2 </dev/null
    else
        quietly ninja -C "$build" "$@"
    fi
}

# Only --distributed needs MPI. So it is tried once, and the build goes on without it.
prepare_command() {
    if [[ ! -e $build/build.ninja ]]; then
        (need_build_packages && need_mpi_packages && install_packages) ||
            say "trying without MPI, which only 'train --distributed' needs"
    fi
    need_build_packages
    install_packages
    configure_with_mpi
    if has_target ampc-mpi.so; then
        compile ampc ampc-mpi.so
    else
        compile ampc
    fi
}

prepare_tests() {
    need_test_packages
    install_packages
    install_oracles
    configure_with_tests
    compile
}
