#!/usr/bin/env bash
# Compares lazy, quantised and offloaded weights with resident ones. It needs 12 GB of disk in FOLDER, and 8 GB of memory.
# usage: weights.sh MODEL [FOLDER], where MODEL is a folder with a Llama, such as HuggingFaceTB/SmolLM2-1.7B-Instruct
set -euo pipefail
model=$(realpath "${1:?usage: weights.sh MODEL [FOLDER]}")
folder=$(realpath "${2:-/var/tmp}")
cd "$(dirname "$0")/.."
source scripts/setup.sh
install_missing
build release bench_weights

run() {
  printf '%s: ' "${*:2}"
  build/release/bench/bench_weights --folder "$folder" --model "$@"
}

run "$model" --weights resident
run "$model" --weights lazy --cold yes
run "$model" --weights q4_0
run "$model" --lora 0 --weights resident
run "$model" --lora 0 --weights offloaded

trap 'rm -f "$folder/random-llama-8b.gguf"' EXIT
run llama-8b --weights lazy --tokens 256 --steps 1
run llama-8b --weights lazy --tokens 2048 --steps 0
run llama-8b --weights lazy --tokens 32768 --budget 3072 --steps 0
