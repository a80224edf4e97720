#!/usr/bin/env bash
# Tests on a real GPU, in two halves.
#
#   --bundle [ARCHITECTURES]  builds build/gpu-bundle.tar.gz, on any machine with nvcc. The default is 90, for an H100.
#                             The run.sh in it is the second half, which needs no compiler and no network.
#   (no option)               builds the bundle for this machine's GPU, and runs it.
#   --pack                    copies the headers that the build needs to build/headers, for a machine that lacks them.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh
headers=build/headers
out=build/gpu
bundle=build/gpu-bundle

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

pack_headers() {
  local header folder
  mkdir -p $headers
  for header in Eigen/Core doctest/doctest.h nlohmann/json.hpp; do
    folder=$(folder_of $header)
    [[ $folder == "$headers" ]] || cp -rL "$folder/${header%/*}" $headers
  done
  if fetch_cudnn_frontend; then cp -r "$CUDNN_FRONTEND_ROOT"/include/* $headers; fi
  echo "Take $headers along."
}

# build_bundle ARCHITECTURES, such as 80,90
build_bundle() {
  local tool eigen doctest json size
  [[ $1 =~ ^[0-9]+(,[0-9]+)*$ ]] || fail "the architectures are '$1' but must be numbers, such as 80,90"
  for tool in nvcc cmake; do command -v $tool >/dev/null || fail "$tool is not on the PATH"; done
  eigen=$(realpath "$(folder_of Eigen/Core)")
  doctest=$(realpath "$(folder_of doctest/doctest.h)")
  json=$(realpath "$(folder_of nlohmann/json.hpp)")
  mkdir -p $out/json
  ln -sfn "$json" $out/json/single_include
  use_build_tools
  [[ ! -f $headers/cudnn_frontend.h ]] || export CUDNN_FRONTEND_ROOT=$PWD/$headers
  [[ -n ${CUDNN_FRONTEND_ROOT:-} ]] || fetch_cudnn_frontend || true
  cmake -S . -B $out -DSLIMGRAD_NVCC=ON -DCMAKE_CUDA_ARCHITECTURES="${1//,/-real;}-real" --log-level=WARNING \
    -DSLIMGRAD_NATIVE=OFF -DCMAKE_CUDA_FLAGS="-Xfatbin=-compress-all" -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON \
    -DSLIMGRAD_TESTS_DIR=/proc/self/cwd/tests \
    -DCMAKE_DISABLE_FIND_PACKAGE_Eigen3=ON -DFETCHCONTENT_SOURCE_DIR_EIGEN="$eigen" \
    -DCMAKE_DISABLE_FIND_PACKAGE_nlohmann_json=ON -DFETCHCONTENT_SOURCE_DIR_JSON="$PWD/$out/json" \
    -DCMAKE_DISABLE_FIND_PACKAGE_doctest=ON -DFETCHCONTENT_SOURCE_DIR_DOCTEST="$doctest" >/dev/null
  cmake --build $out --parallel "$(nproc)" --target gpu_programs

  rm -rf $bundle
  mkdir -p $bundle/{bench,lib}
  install -s $out/{tests/gpu_suite,examples/memory_policies,bench/bench_steps} $bundle
  if [[ -f $out/bin/slimgrad ]]; then install -s $out/bin/slimgrad $bundle; fi
  cp scripts/run_gpu_bundle.sh $bundle/run.sh
  cp bench/{compare,pytorch_steps,pytorch_models,pytorch_timing}.py $bundle/bench
  cp -r tests $bundle
  # NVIDIA's libraries are far too large to take along.
  find $bundle -maxdepth 1 \( -name gpu_suite -o -name slimgrad \) -exec ldd {} + |
    awk '/libicu|libcsv/ { print $3 }' | sort -u | xargs -r cp -t $bundle/lib
  ldd $bundle/gpu_suite | grep libcudnn >/dev/null || echo "It was built without cuDNN: see docs/gpu.md."
  tar -czf $bundle.tar.gz -C build "${bundle#build/}"
  size=$(($(stat -c %s $bundle.tar.gz) >> 20))
  echo "$bundle.tar.gz has $size MiB. Unpack it on a machine with a GPU, and start its run.sh."
  [[ $size -lt 50 || $1 == *,* ]] || fail "a bundle for one architecture must stay under 50 MiB"
}

case "$#${1:-}" in
  1--pack) pack_headers ;;
  [12]--bundle) build_bundle "${2:-90}" ;;
  0)
    architectures=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null |
      sed -nE 's/^([0-9]+)\.([0-9])$/\1\2/p' | sort -u | paste -sd ,) || true
    [[ -n $architectures ]] || fail "there is no GPU here (nvidia-smi lists none), so nothing was tested; --bundle builds for another machine"
    build_bundle "$architectures"
    exec $bundle/run.sh
    ;;
  *) fail "the options are --bundle [ARCHITECTURES] and --pack" ;;
esac
