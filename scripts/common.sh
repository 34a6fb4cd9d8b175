# shellcheck shell=bash
# What the scripts share: installing Debian packages, and building.

source_dir=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
script_name=$(basename "$0")
if [[ -w $source_dir ]]; then
    build_dir=${ANYPSM_BUILD_DIR:-$source_dir/build}
else
    build_dir=${ANYPSM_BUILD_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/anypsm/build}
fi

# shellcheck disable=SC2034 # The scripts that source this file use them.
{
    build_packages=(gcc libc6-dev make cmake pkg-config python3 libnuma-dev uuid-dev libfabric-dev)
    mpi_packages=(openmpi-bin libopenmpi-dev)
    two_host_packages=(iproute2 nftables ethtool)
    platform_packages=(musl-tools gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user dpkg-dev rpm)
    lint_packages=(clang-format clang-tidy shellcheck flake8 mypy git)
}

say() {
    echo "$script_name: $*" >&2
}

die() {
    say "$@"
    exit 1
}

# Prints the comment at the top of the running script.
usage() {
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
}

is_debian() {
    command -v apt-get >/dev/null && command -v dpkg-query >/dev/null
}

is_installed() {
    [[ $(dpkg-query --show --showformat '${db:Status-Status}\n' "$1" 2>/dev/null) =~ ^installed ]]
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        command -v sudo >/dev/null && sudo "$@"
    fi
}

# Installs those of the given packages that are missing, or names them where it cannot. It never
# fails: what they provide may be here by other means, and the build will say if it is not.
install_packages() {
    local package missing=()

    if ! is_debian; then
        say "this needs your system's equivalents of the Debian packages: $*"
        return
    fi
    for package; do
        is_installed "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    say "installing ${missing[*]}"
    # One unreachable source fails the update, and need not stop the installation.
    # shellcheck disable=SC2016
    as_root sh -c 'apt-get -qq update
        DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$@" >/dev/null' \
        sh "${missing[@]}" ||
        say "could not install them; as root, run: apt-get install ${missing[*]}"
}

# Debian has Intel's library only for x86-64.
install_intel_psm2() {
    [[ $(uname -m) != x86_64 ]] || install_packages libpsm2-dev
}

# Shows the output of a command only if it fails.
quietly() {
    local output

    output=$("$@" 2>&1) || {
        echo "$output" >&2
        die "failed: $*"
    }
}

configure() {
    quietly cmake -S "$source_dir" -B "$build_dir" "$@"
}

configure_even_without_cmocka() {
    if pkg-config --exists cmocka; then
        configure "$@"
    else
        configure -DANYPSM_TESTS=OFF "$@"
    fi
}

build() {
    say "building in $build_dir"
    quietly cmake --build "$build_dir" --parallel "$(nproc)" --target "$@"
}

# Usage: run_tests [CTEST-OPTION]...
# A test waits for more than half of its time, so it takes over two of them to keep a CPU busy.
# Beyond 16 at once, the longest test sets the time.
run_tests() (
    local jobs=$((2 * $(nproc) + 1))

    cd "$build_dir" || exit
    ctest --output-on-failure --no-tests=error \
        --parallel "${CTEST_PARALLEL_LEVEL:-$((jobs < 16 ? jobs : 16))}" "$@"
)
