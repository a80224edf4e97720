#!/usr/bin/env bash
# Installs what is missing, then builds and runs the tests. Arguments go to ctest.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh

install_missing doctest-dev zlib1g-dev dataset-fashion-mnist libboost-context-dev libopenmpi-dev openmpi-bin
build release tested
exec ctest --preset release "$@"
