#!/usr/bin/env bash
# On a machine with a GPU: the suite, compute-sanitizer, the examples, and the benchmarks beside PyTorch. It installs
# nothing and needs no network. For a machine that lacks Eigen or doctest, first run `scripts/test_gpu.sh --pack` on
# one that has them, and take build/headers along.
set -euo pipefail
cd "$(dirname "$0")/.."
headers=build/headers
out=build/gpu

fail() {
  echo "test_gpu: $*" >&2
  exit 1
}

# The first of the usual folders that holds this header.
folder_of() {
  local folder
  for folder in $headers /usr/include /usr/include/eigen3 /usr/local/include /usr/local/include/eigen3; do
    if [[ -f $folder/$1 ]]; then echo "$folder" && return; fi
  done
  fail "$1 was not found; install it, or bring $headers from 'scripts/test_gpu.sh --pack' on another machine"
}

if [[ ${1:-} == --pack ]]; then
  rm -rf $headers
  eigen=$(folder_of Eigen/Core)
  doctest=$(folder_of doctest/doctest.h)
  mkdir -p $headers
  cp -rL "$eigen/Eigen" "$doctest/doctest" $headers
  echo "Take $headers along."
  exit
fi
(($# == 0)) || fail "the only option is --pack"

capability=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | sed -n 1p) || true
[[ $capability =~ ^[0-9]+\.[0-9]$ ]] || fail "there is no GPU here (nvidia-smi lists none), so nothing was tested"
for tool in nvcc cmake; do command -v $tool >/dev/null || fail "$tool is not on the PATH"; done

failures=()
# stage NAME SECONDS COMMAND...: a stage that fails or runs out of time does not stop the later ones.
stage() {
  echo "== $1 (at $SECONDS s)"
  timeout "$2" "${@:3}" || failures+=("$1 (status $?)")
}

nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv,noheader
eigen=$(realpath "$(folder_of Eigen/Core)")
doctest=$(realpath "$(folder_of doctest/doctest.h)")
cmake -S . -B $out -DSLIMGRAD_NVCC=ON -DCMAKE_CUDA_ARCHITECTURES="${capability/./}-real" --log-level=WARNING \
  -DCMAKE_DISABLE_FIND_PACKAGE_Eigen3=ON -DFETCHCONTENT_SOURCE_DIR_EIGEN="$eigen" \
  -DCMAKE_DISABLE_FIND_PACKAGE_doctest=ON -DFETCHCONTENT_SOURCE_DIR_DOCTEST="$doctest" >/dev/null
echo "== Build"
cmake --build $out --parallel "$(nproc)" --target gpu_programs >&2

stage Suite 60 $out/tests/gpu_suite
stage Example 30 $out/examples/memory_policies --device cuda
# The sanitizer slows every launch, so each tool gets the tests that reach what it checks.
sanitize=(compute-sanitizer --error-exitcode 1)
kernels='--test-case=map agrees*,the matrix product*,argmax*,views and indexing*'
stage memcheck 60 "${sanitize[@]}" --tool memcheck --track-stream-ordered-races all $out/tests/gpu_suite \
  "$kernels,Offload gives*,a transferred*,one model source*"
for tool in racecheck synccheck; do
  stage $tool 30 "${sanitize[@]}" --tool $tool $out/tests/gpu_suite '--test-case=map agrees*float*,argmax*'
done
stage Benchmarks 170 "${PYTHON:-python3}" bench/compare.py --program $out/bench/bench_steps --device cuda --rounds 1

((${#failures[@]} == 0)) || fail "after $SECONDS s these had failed: ${failures[*]}"
echo "All passed in $SECONDS s."
