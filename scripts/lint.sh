#!/usr/bin/env bash
# Runs clang-tidy on all the code. The release preset must have been configured.
set -euo pipefail
cd "$(dirname "$0")/.."
mkdir -p build/lint

# Most of its time goes to the headers, so the files are checked in a few large groups.
include() { printf "#include \"$PWD/%s\"\n" "$@"; }

# The engine, with every entry point defined.
include src/{whole.hpp,expressions.hpp,io.cpp,bfloat16_kernels.cpp} >build/lint/engine.cpp

include $(printf '%s\n' tests/*/*_test.cpp | grep -v ^tests/lm/) tests/support/reference.cpp tests/backend/lane_functions.cpp tests/runtime/plugin.cpp >build/lint/tests.cpp

# The tests' bundle of programs, and the programs that it lacks, each in a namespace of its own.
mapfile -t programs < <(find bench/gemm.cpp tests/io/fuzz.cpp tests/platforms/macos.cpp tests/packaging -name '*.cpp' ! -name lm.cpp)
{
  include build/release/tests/programs.cpp
  grep -h '^#include' "${programs[@]}" | sort -u
  for i in "${!programs[@]}"; do printf 'namespace extra_%d {\n%s\n}\n' "$i" "$(include "${programs[i]}")"; done
} >build/lint/programs.cpp

# All that uses <slimgrad/lm.hpp>.
{
  include cli/main.cpp
  printf '%s\n' '#include "support/folder.hpp"' '#define main main_of_bundle // NOLINT'
  include build/release/tests/lm_programs.cpp tests/lm/*_test.cpp
  printf 'namespace extra_%s {\n%s\n}\n' fuzz "$(include tests/lm/fuzz.cpp)" downstream "$(include tests/packaging/downstream/lm.cpp)"
} >build/lint/lm.cpp

# The GPU's back end, through the tests that are only for it.
include tests/cuda/{device,counted,kernels}_test.cu tests/simulator/faults_test.cu tests/{backend/map,backend/gemm,ops/images,tensor/transfer}_test.cpp >build/lint/gpu.cpp

mpi=$(printf -- '-isystem %s ' $(mpicxx --showme:incdirs))
flags="-std=c++20 -march=native -fopenmp -Wall -Wextra -Wpedantic -Wshadow $mpi -isystem ${EIGEN_INCLUDE_DIR:-/usr/include/eigen3}
  -I$PWD/include -I$PWD/tests -I$PWD/examples -I$PWD/bench -I$PWD/tests/io -DSLIMGRAD_COMPILED -DSLIMGRAD_COMPILED_IO
  -DEXAMPLES_HAVE_RANKS -DSLIMGRAD_TESTS_DIR=__FILE__ -DSLIMGRAD_PLUGIN=__FILE__ -DSLIMGRAD_DISPATCHES=1 -DDOCTEST_CONFIG_SUPER_FAST_ASSERTS"
flags=${flags//$'\n'/}
{
  printf "%s -- $flags\n" build/lint/{tests,programs}.cpp
  echo "build/lint/lm.cpp -- $flags -DSLIMGRAD_CLI_RANKS"
  echo "build/lint/engine.cpp -- $flags -DSLIMGRAD_DEFINES_THREADS"
  if grep -q simulator/ build/release/compile_commands.json; then
    toolkit="-isystem $(dirname "$(command -v nvcc)")/../include"
    gpu="-x c++ $flags $toolkit -include $PWD/tests/simulator/language.hpp"
    echo "build/lint/gpu.cpp -- $gpu -include slimgrad/nccl.hpp"
    include tests/cuda/main.cu tests/simulator/*.cpp >build/lint/simulator.cpp
    echo "build/lint/simulator.cpp bench/gpu_calls.cpp -- $gpu -DSLIMGRAD_COMPILED_CUDA"
    include src/cudnn.cpp tests/cuda/cudnn_graphs.cpp >build/lint/cudnn.cpp
    [[ -z ${CUDNN_FRONTEND_ROOT:-} ]] || echo "build/lint/cudnn.cpp -- $flags $toolkit -isystem $CUDNN_FRONTEND_ROOT/include"
  fi
  echo "tests/support/heap.cpp tests/support/main.cpp -- $flags"
} | xargs -P "$(nproc)" -L 1 clang-tidy-19 --config-file .clang-tidy --quiet 2>&1 | { grep -v 'warnings generated' || true; }
