#!/usr/bin/env bash
# Installs what is missing, then builds and runs the tests. Arguments go to ctest.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh

install_missing ninja-build ccache doctest-dev libdlpack-dev iproute2 procps python3 zlib1g-dev dataset-fashion-mnist libboost-context-dev libopenmpi-dev openmpi-bin "${lm_packages[@]}"
build release tested
# Tests run side by side, so idle threads must not spin. Some only wait, so there is one more than there are cores.
export OMP_WAIT_POLICY=passive
exec ctest --preset release --parallel $(($(getconf _NPROCESSORS_ONLN) + 1)) "$@"
