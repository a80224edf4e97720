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
# The one on the core library, which is the last.
readme_example() { tac README.md | sed -n '/^```cpp$/q;p' | tac | sed '/^```$/,$d'; }
readme_example | report "README example"
for count in 50 100 200; do tests/packaging/chain.sh $count | report "$count chained operations"; done

# A rebuild after a change to the README's example, in a project that links slimgrad::compiled.
project=build/compile_time
mkdir -p $project
readme_example >$project/main.cpp
cat >$project/CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.21)
project(readme CXX)
add_subdirectory("$PWD" slimgrad)
add_executable(readme main.cpp)
target_link_libraries(readme PRIVATE slimgrad::compiled)
END
cmake -S $project -B $project/build -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_COMPILER_LAUNCHER= >/dev/null
rebuild() { touch $project/main.cpp && cmake --build $project/build --parallel "$(nproc)" >/dev/null; }
rebuild
compile=(rebuild)
report "README example with slimgrad::compiled, linked too" </dev/null
