#!/usr/bin/env bash
# Fuzzes the parsers under the address and undefined-behaviour sanitizers.
# usage: fuzz.sh [SECONDS] [io] [lm]
#   io    the safetensors and GGUF readers
#   lm    chat templates, tokenizers, configurations and datasets
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh
seconds=${1:-600}
(($# > 1)) || set -- "$seconds" io lm

seed_io() {
  cp tests/io/files/* "$1"
  echo '{"weight_map": {"unused": "file", "F16": "file"}}' >"$1/index"
}

install_missing clang-19 libclang-rt-19-dev python3 "${lm_packages[@]}"
[[ ! -w /dev/shm ]] || export TMPDIR=/dev/shm
for part in "${@:2}"; do
  folder=build/fuzz/$part
  mkdir -p "$folder/corpus"
  if [[ $part == io ]]; then seed_io "$folder/corpus"; else python3 tests/lm/fuzz_seeds.py "$folder/corpus"; fi
  clang++-19 -std=c++20 -O1 -g1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -Iinclude -DSLIMGRAD_ALLOW_BASELINE \
    -DSLIMGRAD_TESTS_DIR="\"$PWD/tests\"" -isystem "${EIGEN_INCLUDE_DIR:-/usr/include/eigen3}" "tests/$part/fuzz.cpp" -licuuc -licui18n -lcsv -o "$folder/fuzz"
  (cd "$folder" && ./fuzz -max_total_time="$seconds" -timeout=20 -max_len=32768 -print_final_stats=1 corpus)
done
