#!/bin/sh
# Usage: tools/packages.sh GROUP...
# Names the system packages of these groups that are missing, and installs them on Debian and
# Ubuntu, through sudo when not root. Elsewhere it only lists them. It fails if any stays missing.
set -eu

# PACKAGE:COMMAND is also satisfied by that command, wherever it came from.
packages_of() {
    case $1 in
    build) echo gcc libc6-dev meson:meson ninja-build:ninja pkg-config:pkg-config liblua5.4-dev \
        libopenblas-openmp-dev libsleef-dev librandom123-dev libjansson-dev libmd-dev
        if has nvcc || has /usr/local/cuda/bin/nvcc; then echo g++; fi ;; # nvcc compiles with it
    test) echo check libmpfr-dev g++ libopenmpi-dev openmpi-bin python3-jsonschema cmark-gfm ;;
    lint) echo git:git clang-format:clang-format clang-tidy:clang-tidy libomp-dev \
        lua-check:luacheck shellcheck:shellcheck ;;
    bundle) echo binutils:strip patchelf:patchelf ;;
    browser) echo chromium:chromium ;; # Ubuntu has it only as a snap
    clang) echo clang:clang libomp-dev libclang-rt-dev ;;
    aarch64) echo gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user ;;
    launchers) echo mpich libmpich-dev slurmctld slurmd slurm-client munge iproute2:ip ;;
    frameworks) echo python3-venv ;;
    *) echo "tools/packages.sh: unknown group '$1'" >&2 && return 2 ;;
    esac
}

has() {
    command -v "$1" >/dev/null 2>&1
}

is_installed() {
    case $1 in *:*) has "${1#*:}" && return ;; esac
    dpkg-query -W -f '${db:Status-Status}\n' "${1%:*}" 2>/dev/null | grep -qx installed
}

apt() {
    set -- env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@"
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

missing=
for group; do
    packages=$(packages_of "$group")
    for package in $packages; do
        is_installed "$package" || missing="$missing ${package%:*}"
    done
done
[ -n "$missing" ] || exit 0

exec >&2
if ! has apt-get || ! has dpkg-query; then
    echo "lockstep needs what Debian and Ubuntu call:$missing"
    exit 1
fi
echo "Missing system packages:$missing"
if [ "$(id -u)" -eq 0 ] || has sudo; then
    apt update || true # one broken source need not stop the others
    # shellcheck disable=SC2086 # one word for each package
    apt install -y --no-install-recommends $missing >/dev/null && exit 0
fi
echo "They could not be installed. As root, run: apt-get install$missing"
exit 1
