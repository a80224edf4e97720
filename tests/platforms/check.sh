#!/usr/bin/env bash
# Checks the library on platforms other than this one, which must be x86-64 Linux. Run scripts/test.sh first.
# usage: check.sh [arm] [windows] [macos]
set -euo pipefail
cd "$(dirname "$0")/../.."
source scripts/setup.sh
install_missing doctest-dev g++-aarch64-linux-gnu qemu-user g++-mingw-w64-x86-64-posix wine wine64
use_build_tools
work=$PWD/build/platforms
eigen=${EIGEN_INCLUDE_DIR:-/usr/include/eigen3}

# A cross compiler must see these libraries, but not the rest of this system's headers.
mkdir -p "$work/include"
ln -sfn /usr/include/{doctest,nlohmann} "$work/include"

# cross_build NAME SYSTEM COMPILER FLAGS
cross_build() {
  cmake -S tests/platforms -B "$work/$1" --log-level=WARNING -DCMAKE_SYSTEM_NAME="$2" -DCMAKE_CXX_COMPILER="$3" -DSLIMGRAD_OPENMP=OFF \
    -DCMAKE_CXX_FLAGS="-isystem $work/include $4" -DCMAKE_DISABLE_FIND_PACKAGE_{MPI,CUDAToolkit}=ON >/dev/null
  cmake --build "$work/$1" >&2
}

# Runs a suite on a checkpoint that this machine's suite has just written.
run_resuming() {
  SLIMGRAD_TEST_SAVE=$work/halfway build/release/tests/suite '--test-case=a fine-tune has*' >/dev/null
  SLIMGRAD_TEST_RESUME=$work/halfway "$@" --no-intro
}

check_arm() {
  cross_build arm Linux aarch64-linux-gnu-g++ -O1
  run_resuming qemu-aarch64 -cpu cortex-a72 "$work/arm/portable_suite"
  # The same program on a processor that has BFDOT.
  qemu-aarch64 -cpu max,sve=off,pauth=off "$work/arm/portable_suite" --no-intro --no-skip '--test-case=*by pairs*,a quantised*bfloat16*,bfloat16*'
}

check_windows() {
  cross_build windows Windows x86_64-w64-mingw32-g++-posix "-O1 -march=native"
  export WINEPREFIX=$work/wine WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml= LC_ALL=C.UTF-8
  run_resuming wine "$work/windows/portable_suite.exe"
}

# Nothing here can run the result.
check_macos() {
  [[ -x $work/zig/ziglang/zig ]] || python3 -m pip install -q --target "$work/zig" ziglang==0.17.1
  ZIG_GLOBAL_CACHE_DIR=$work/zig/cache "$work/zig/ziglang/zig" c++ -target aarch64-macos -std=c++20 -O0 -g0 -fno-sanitize=undefined -Wall -Wextra -Werror \
    -Iinclude -isystem "$eigen" -isystem "$work/include" -c tests/platforms/macos.cpp -o "$work/macos.o"
}

(($# > 0)) || set -- arm windows macos
for name in "$@"; do
  start=$SECONDS
  "check_$name"
  echo "ok: $name ($((SECONDS - start)) s)"
done
