#!/usr/bin/env bash
# On a machine with a GPU: the suite, compute-sanitizer, the examples, and the benchmarks beside PyTorch. It installs
# nothing and needs no network. For a machine that lacks the headers, first run `scripts/test_gpu.sh --pack` on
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
  mkdir -p $headers
  for header in Eigen/Core doctest/doctest.h nlohmann/json.hpp; do
    folder=$(folder_of $header)
    [[ $folder == "$headers" ]] || cp -rL "$folder/${header%/*}" $headers
  done
  echo "Take $headers along."
  exit
fi
(($# == 0)) || fail "the only option is --pack"

architectures=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null |
  sed -nE 's/^([0-9]+)\.([0-9])$/\1\2-real/p' | sort -u | paste -sd ';') || true
[[ -n $architectures ]] || fail "there is no GPU here (nvidia-smi lists none), so nothing was tested"
for tool in nvcc cmake; do command -v $tool >/dev/null || fail "$tool is not on the PATH"; done

failures=()
deadline=${DEADLINE_SECONDS:-590}
# stage NAME SECONDS COMMAND...: a stage that fails or runs out of time does not stop the later ones.
stage() {
  echo "== $1 (at $SECONDS s)"
  local left=$((deadline - SECONDS)) status=124
  ((left < 1)) || { timeout "$((left < $2 ? left : $2))" "${@:3}" && return || status=$?; }
  failures+=("$1 ($( ((status == 124)) && echo "out of time" || echo "status $status"));")
}

nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv,noheader
eigen=$(realpath "$(folder_of Eigen/Core)")
doctest=$(realpath "$(folder_of doctest/doctest.h)")
json=$(realpath "$(folder_of nlohmann/json.hpp)")
mkdir -p $out/json
ln -sfn "$json" $out/json/single_include
cmake -S . -B $out -DSLIMGRAD_NVCC=ON -DCMAKE_CUDA_ARCHITECTURES="$architectures" --log-level=WARNING \
  -DCMAKE_DISABLE_FIND_PACKAGE_Eigen3=ON -DFETCHCONTENT_SOURCE_DIR_EIGEN="$eigen" \
  -DCMAKE_DISABLE_FIND_PACKAGE_nlohmann_json=ON -DFETCHCONTENT_SOURCE_DIR_JSON="$PWD/$out/json" \
  -DCMAKE_DISABLE_FIND_PACKAGE_doctest=ON -DFETCHCONTENT_SOURCE_DIR_DOCTEST="$doctest" >/dev/null
stage Build "$deadline" cmake --build $out --parallel "$(nproc)" --target gpu_programs
((${#failures[@]} == 0)) || fail "${failures[*]} a second run goes on from here, and DEADLINE_SECONDS gives it longer"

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
stage Benchmarks "$deadline" "${PYTHON:-python3}" bench/compare.py --program $out/bench/bench_steps --device cuda --rounds 1

((${#failures[@]} == 0)) || fail "after $SECONDS s these had failed: ${failures[*]}"
echo "All passed in $SECONDS s."
