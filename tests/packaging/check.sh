#!/usr/bin/env bash
# Checks what a test program cannot: how the headers compile, link, install and refuse misuse.
# usage: check.sh [layers] [headers] [programs] [avx512] [misuse] [link] [growth] [races] [downstream]
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
eigen=${EIGEN_INCLUDE_DIR:-/usr/include/eigen3}
compile=("${CXX:-g++}" -std=c++20 -Wall -Wextra -Wpedantic -Wshadow -Werror -Iinclude -isystem "$eigen")
for folder in $(mpicxx --showme:incdirs 2>/dev/null); do compile+=(-isystem "$folder"); done
# g++ 12 forgets the diagnostic pragmas of a precompiled header.
after_precompiled=("${compile[@]}" -Wno-ignored-attributes)

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# A folder may include itself and earlier entries. Folders in one entry may not include each other.
check_layers() {
  local order=(core device memory graph schedule tensor expr ops "save optim" update train "nn io profile distributed")
  local allowed="" entry folder
  for entry in "${order[@]}"; do
    for folder in $entry; do
      [[ -d include/slimgrad/$folder ]] || continue
      if grep -rE '#include .slimgrad/' "include/slimgrad/$folder" | grep -vE "#include .slimgrad/($allowed$folder)/"; then
        fail "$folder/ includes a folder that comes after it"
      fi
    done
    allowed+="${entry// /|}|"
  done
  for folder in include/slimgrad/*/; do
    [[ "|$allowed" == *"|$(basename "$folder")|"* ]] || fail "$folder has no place in the order"
  done
  [[ $(grep -rl 'Eigen::internal' include) == include/slimgrad/device/cpu/simd.hpp ]] || fail "Eigen::internal has spread"
}

# The GPU's headers get what nvcc adds to C++ from the simulator. A few large headers are precompiled, and each is used
# for the headers that include it anyway.
check_headers() {
  local hub header hubs=(slimgrad/io/header.hpp slimgrad/tensor/tensor.hpp slimgrad/memory/buffer.hpp Eigen/Core)
  local gpu=()
  if command -v nvcc >/dev/null; then gpu=(-isystem "$(dirname "$(command -v nvcc)")/../include" -include tests/simulator/language.hpp); fi
  for hub in "${hubs[@]}"; do
    echo "#include <$hub>" >"$work/${hub//\//_}.hpp"
    "${compile[@]}" -x c++-header "$work/${hub//\//_}.hpp"
  done
  while read -r header; do
    if [[ $header == */cuda* || $header == */nccl* ]]; then
      ((${#gpu[@]} == 0)) || echo "${gpu[*]} -include $header"
      continue
    fi
    "${compile[@]}" -M -include "$header" -x c++ /dev/null >"$work/included"
    for hub in "${hubs[@]}" ""; do
      if grep -qF "/$hub" "$work/included"; then break; fi
    done
    echo "${hub:+-include $work/${hub//\//_}.hpp} -include $header"
  done < <(cd include && find slimgrad -name '*.hpp') | xargs -P "$(nproc)" -L 1 "${after_precompiled[@]}" -fsyntax-only -x c++ /dev/null
}

# The tests build these as one file, in which they would get each other's includes.
check_programs() {
  echo '#include <slimgrad/slimgrad.hpp>' >"$work/all.hpp"
  "${compile[@]}" -x c++-header "$work/all.hpp"
  compgen -G 'build/release/tests/docs_*.cpp' >/dev/null || fail "configure the release preset first, which writes the docs' programs"
  printf '%s\n' examples/*.cpp build/release/tests/docs_*.cpp | grep -v docs_gpu |
    xargs -P "$(nproc)" -L 1 "${after_precompiled[@]}" -Iexamples -fsyntax-only -include "$work/all.hpp"
}

# Only some machines can run these kernels, but any can compile them.
check_avx512() {
  [[ $(uname -m) == x86_64 ]] || return 0
  "${compile[@]}" -O1 -march=cooperlake -S tests/packaging/products.cpp -o "$work/products.s"
  grep -q vdpbf16ps "$work/products.s" || fail "bfloat16 products do not use the processor's dot products"
}

check_misuse() {
  local source=tests/packaging/misuse.cpp number sentence
  "${compile[@]}" -fsyntax-only $source
  while read -r number sentence; do
    if "${compile[@]}" -fsyntax-only "-DCASE=$number" $source 2>"$work/said"; then fail "misuse $number compiles"; fi
    if (($(wc -l <"$work/said") >= 30 || $(grep -c 'error:' "$work/said") > 1)) || ! grep -qF "$sentence" "$work/said"; then
      cat "$work/said" >&2
      fail "misuse $number must give one error, in under 30 lines, that says: $sentence"
    fi
  done < <(sed -nE 's|.*CASE == ([0-9]+) +// says (.*)|\1 \2|p' $source)
}

# With a plain compiler call and no OpenMP. The two files are built for different instruction sets.
check_link() {
  "${compile[@]}" -O3 -march=native -c tests/packaging/make_tensor.cpp -o "$work/make.o" &
  "${compile[@]}" -O0 -c tests/packaging/use_tensor.cpp -o "$work/use.o"
  wait $!
  "${compile[@]}" "$work/make.o" "$work/use.o" -o "$work/one"
  "${compile[@]}" "$work/use.o" "$work/make.o" -o "$work/other"
  "$work/one" || fail "two files, native first"
  "$work/other" || fail "two files, baseline first"
}

check_growth() {
  local count size before=0
  for count in 50 100 200; do
    tests/packaging/chain.sh $count | "${compile[@]}" -O1 -c -x c++ - -o "$work/chain.o"
    size=$(wc -c <"$work/chain.o")
    ((before == 0 || 2 * size <= 5 * before)) || fail "$count operations make $size bytes, and half as many $before"
    before=$size
  done
}

# With clang and without OpenMP, whose runtime the sanitizer cannot see into.
check_races() {
  clang++-19 "${compile[@]:1}" -fsanitize=thread -g1 -Itests -Iexamples -include tests/support/main.cpp tests/train/threads_test.cpp -o "$work/races"
  "$work/races" >/dev/null || fail "two models on two threads"
}

run_downstream() {
  cmake -S tests/packaging/downstream -B "$work/$1" -DCMAKE_DISABLE_FIND_PACKAGE_doctest=ON --no-warn-unused-cli "${@:2}" >/dev/null
  cmake --build "$work/$1" >/dev/null
  "$work/$1/downstream" || fail "the downstream project ($1)"
}

install_to() {
  cmake -S . -B "$work/$1-build" -DSLIMGRAD_TESTS=OFF -DSLIMGRAD_EXAMPLES=OFF "${@:2}" >/dev/null
  cmake --install "$work/$1-build" --prefix "$work/$1" >/dev/null
}

check_downstream() {
  install_to prefix
  run_downstream installed -DCMAKE_PREFIX_PATH="$work/prefix"

  # The local copy of Eigen stands in for the download.
  install_to bundle -DCMAKE_DISABLE_FIND_PACKAGE_Eigen3=ON -DFETCHCONTENT_SOURCE_DIR_EIGEN="$eigen"
  run_downstream bundled -DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON -DCMAKE_PREFIX_PATH="$work/bundle" -DCMAKE_DISABLE_FIND_PACKAGE_Eigen3=ON

  git init -q -b main "$work/repository"
  cp -r CMakeLists.txt cmake include "$work/repository"
  git -C "$work/repository" add .
  git -C "$work/repository" -c user.name=check -c user.email=check@invalid commit -q -m Snapshot
  run_downstream fetched -DSLIMGRAD_URL="file://$work/repository"
}

(($# > 0)) || set -- layers headers programs avx512 misuse link growth races downstream
for name in "$@"; do
  "check_$name"
  echo "ok: $name"
done
