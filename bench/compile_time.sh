#!/usr/bin/env bash
# Prints how long one file takes to compile at -O3: the README's example, and model functions of growing length.
set -euo pipefail
cd "$(dirname "$0")/.."
compile=("${CXX:-g++}" -std=c++20 -O3 -march=native -fopenmp -Iinclude -isystem "${EIGEN_INCLUDE_DIR:-/usr/include/eigen3}" -c -x c++ - -o /dev/null)

# The median of three.
report() {
  local source TIMEFORMAT=%1R
  source=$(cat)
  echo "$1: $(for _ in 1 2 3; do { time "${compile[@]}" <<<"$source"; } 2>&1; done | sort -n | sed -n 2p) s"
}

echo '#include <Eigen/Core>' | report "Eigen/Core alone"
sed -n '/^```cpp$/,/^```$/{/^```/!p}' README.md | report "README example"
for count in 50 100 200; do tests/packaging/chain.sh $count | report "$count chained operations"; done
