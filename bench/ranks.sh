#!/usr/bin/env bash
# Runs gpt2 on one rank and on two in turn, three times. Arguments go to bench_ranks.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh

install_missing libopenmpi-dev openmpi-bin
build release bench_ranks
printf '| Ranks | Step (s) | Tokens/s | State (MiB) | Peak (MiB) |\n|---|---|---|---|---|\n'
for ranks in 1 2 1 2 1 2; do mpirun -np $ranks build/release/bench/bench_ranks "$@"; done
