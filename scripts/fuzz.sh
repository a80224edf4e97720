#!/usr/bin/env bash
# Fuzzes the safetensors and GGUF readers under the address and undefined-behaviour sanitizers.
# usage: fuzz.sh [SECONDS]
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh

install_missing clang-19 libclang-rt-19-dev
mkdir -p build/fuzz/corpus
cp tests/io/files/* build/fuzz/corpus
echo '{"weight_map": {"unused": "file", "F16": "file"}}' >build/fuzz/corpus/index
clang++-19 -std=c++20 -O1 -g1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -Iinclude \
  -isystem "${EIGEN_INCLUDE_DIR:-/usr/include/eigen3}" tests/io/fuzz.cpp -o build/fuzz/fuzz
cd build/fuzz
[[ ! -w /dev/shm ]] || export TMPDIR=/dev/shm
exec ./fuzz -max_total_time="${1:-600}" -timeout=5 -max_len=32768 -print_final_stats=1 corpus
