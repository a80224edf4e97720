#!/usr/bin/env bash
# Installs what is missing, builds the slimgrad program, and runs it with these arguments.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "$root/build"
(
  cd "$root"
  source scripts/setup.sh
  flock 4 # Under mpirun every rank runs this script.
  install_missing ninja-build "${lm_packages[@]}" ${PMIX_RANK:+libopenmpi-dev}
  use_build_tools
  cmake -S . -B build/program -DSLIMGRAD_TESTS=OFF -DSLIMGRAD_EXAMPLES=OFF | { grep 'slimgrad:.*program' || true; }
  cmake --build build/program --target slimgrad_cli --parallel "$(getconf _NPROCESSORS_ONLN)" | { grep -v 'no work to do' || true; }
) >&2 4>"$root/build/lock"
exec "$root/build/program/bin/slimgrad" "$@"
