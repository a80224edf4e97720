#!/usr/bin/env bash
# Runs clang-tidy on all the code. The release preset must have been configured.
set -euo pipefail
cd "$(dirname "$0")/.."

# Most of its time goes to the headers, so the small programs share one file, each in a namespace of its own.
mapfile -t programs < <(find "$PWD"/{examples,bench,tests/packaging,tests/resnet} -name '*.cpp' && echo "$PWD/tests/io/fuzz.cpp")
{
  grep -h '^#include' "${programs[@]}" | sort -u
  for i in "${!programs[@]}"; do printf 'namespace program_%d {\n#include "%s"\n}\n' "$i" "${programs[i]}"; done
} >build/programs.cpp

mpi=$(printf -- '-isystem %s ' $(mpicxx --showme:incdirs))
flags="-std=c++20 -march=native -fopenmp -Wall -Wextra -Wpedantic -Wshadow -DEXAMPLES_HAVE_RANKS $mpi -I$PWD/include -I$PWD/examples -isystem ${EIGEN_INCLUDE_DIR:-/usr/include/eigen3}"
tidy="clang-tidy-19 --config-file .clang-tidy --quiet"
{
  echo -p build/release build/release/tests/CMakeFiles/suite.dir/Unity/unity_0_cxx.cxx
  echo "build/programs.cpp -- $flags -I$PWD/bench -I$PWD/tests/io"
  # The GPU's other suites hold only files that the CPU's has too.
  if grep -q simulator/ build/release/compile_commands.json; then
    echo "tests/cuda/device_suite.cu -- -x c++ $flags -I$PWD/tests -DSLIMGRAD_TESTS_DIR=__FILE__" \
      "-isystem $(dirname "$(command -v nvcc)")/../include -include $PWD/tests/simulator/language.hpp -include slimgrad/nccl.hpp"
    printf -- '-p build/release %s\n' tests/cuda/main.cu tests/simulator/*.cpp
  fi
  echo -p build/release tests/support/{heap,main}.cpp
} | xargs -P "$(nproc)" -L 1 $tidy 2>&1 | { grep -v 'warnings generated' || true; }
