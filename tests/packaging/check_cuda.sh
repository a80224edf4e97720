#!/usr/bin/env bash
# Checks what nvcc makes of the headers. It needs the CUDA toolkit, but no GPU.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

nvcc -std=c++20 -Iinclude -isystem "${EIGEN_INCLUDE_DIR:-/usr/include/eigen3}" -Werror all-warnings \
  -arch=compute_80 -ptx tests/packaging/swish.cu -o "$work/swish.ptx"
for architecture in sm_80 sm_90; do
  ptxas -arch $architecture --warn-on-spills --warn-on-local-memory-usage -Werror "$work/swish.ptx" -o /dev/null
done
for way in Evaluate Sweep; do
  (($(grep -c "\.entry.*$way.*Sigmoid" "$work/swish.ptx") == 1)) || fail "Swish needs one $way kernel"
done
# nvcc can drop a kernel's body without a word.
awk '/\.entry/ { ++kernels; packs = /map_kernel/; loads = stores = 0 }
     /ld\.global/ && (!packs || /\.v4\./) { loads = 1 }
     /st\.global/ && (!packs || /\.v4\./) { stores = 1 }
     /^}/ { whole += loads && stores; loads = 0 }
     END { exit whole != kernels }' "$work/swish.ptx" || fail "each kernel must load and store, a map 16 bytes at a time"
echo "ok: kernels"

cmake -S . -B "$work/build" -DSLIMGRAD_TESTS=OFF -DSLIMGRAD_EXAMPLES=OFF >/dev/null
cmake --install "$work/build" --prefix "$work/prefix" >/dev/null
cmake -S tests/packaging/mixed -B "$work/mixed" -DCMAKE_PREFIX_PATH="$work/prefix" -DCMAKE_CUDA_ARCHITECTURES=80 \
  -DCMAKE_CXX_FLAGS=-march=native >/dev/null
cmake --build "$work/mixed" --parallel 2 &>"$work/said" || fail "$(cat "$work/said")"
# The CPU's kernels are in a namespace named after their instruction set, so one name means one speed.
for program in host_first device_first; do
  "$work/mixed/$program" || fail "a .cpp and a .cu file, $program"
  (($(nm -C "$work/mixed/$program" | grep -oE 'cpu::\w+::Tiles' | sort -u | wc -l) == 1)) ||
    fail "the .cu file of $program has its own CPU kernels"
done
if cmake --build "$work/mixed" --target host_call &>"$work/said" || ! grep -q 'error.*__host__ function' "$work/said"; then
  fail "a kernel that calls a host function must be an error"
fi
echo "ok: mixed"
