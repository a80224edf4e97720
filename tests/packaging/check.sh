#!/usr/bin/env bash
# Checks what a test program cannot: how the headers compile, link, install and refuse misuse. Run scripts/test.sh first.
# usage: check.sh [layers] [headers] [programs] [processors] [misuse] [link] [plugins] [growth] [races] [downstream]
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
eigen=${EIGEN_INCLUDE_DIR:-/usr/include/eigen3}
flags=(-std=c++20 -Wall -Wextra -Wpedantic -Wshadow -Werror -Iinclude -isystem "$eigen" -DSLIMGRAD_ALLOW_BASELINE)
for folder in $(mpicxx --showme:incdirs 2>/dev/null); do flags+=(-isystem "$folder"); done
compile=(${CMAKE_CXX_COMPILER_LAUNCHER:-} "${CXX:-g++}" "${flags[@]}")
clang=(clang++-19 "${flags[@]}")
suite=build/release/tests/suite

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# Fails if any of the files in these folders of include/slimgrad, but for the last argument's, matches the pattern.
forbid() {
  local why=$1 pattern=$2 except=${*: -1}
  if (cd include/slimgrad && grep -rnE "$pattern" "${@:3:$#-3}") | grep -vE "^($except)"; then fail "$why"; fi
}

# A folder may include itself and earlier entries. Folders in one entry may not include each other.
check_layers() {
  local below=(detail/{core,platform,storage,backend,graph,plan,exec})
  local order=("${below[@]}" detail/distributed "detail/io detail/profile" tensor expr ops optim policy "train nn" grad lm)
  local allowed="" entry folder
  for entry in "${order[@]}"; do
    for folder in $entry; do
      # lm/ is built on the rest as a user's program is.
      [[ $folder != lm ]] || allowed+='slimgrad.hpp|io.hpp|'
      if grep -rE '#include .slimgrad/' "include/slimgrad/$folder" | grep -vE "#include .slimgrad/($allowed$folder)[/>]"; then
        fail "$folder/ includes a folder that comes after it"
      fi
    done
    allowed+="${entry// /|}|"
  done
  for folder in include/slimgrad/*/ include/slimgrad/detail/*/; do
    folder=${folder#include/slimgrad/}
    [[ $folder == detail/ || "|$allowed" == *"|${folder%/}|"* ]] || fail "$folder has no place in the order"
  done
  forbid "lm/ may use only the public interface" 'slimgrad/detail/|(slimgrad|sg)::detail' lm none
  forbid "Eigen::internal has spread" 'Eigen::internal' . ./detail/backend/cpu/simd.hpp
  forbid "only platform/ may call the system" '#include <(sys/.*|unistd|fcntl|dlfcn|link|pthread|omp|windows)\.h>' . ./detail/platform/
  forbid "an extension to C++ needs a macro in attributes.hpp" '__builtin_|__atomic_|__attribute__|\basm\b' . './detail/(core/attributes.hpp|platform/|backend/cuda)'
  forbid "only distributed/ and what follows it may know of ranks" 'ProcessGroup|ShardSpec|process_rank|\branks\b' "${below[@]}" none
  forbid "global state must be process_wide" '^ *(static |inline )+(std::atomic|std::mutex)[^(]*;' . ./detail/platform/
}

# precompile HEADER [FLAGS]: prints the flags with which clang uses it.
precompile() {
  local name=$work/${1//\//_}
  echo "#include <$1>" >"$name.hpp"
  "${clang[@]}" "${@:2}" -fpch-instantiate-templates -x c++-header "$name.hpp" -o "$name.pch"
  echo "${*:2} -include-pch $name.pch"
}

# Each header must compile alone. The GPU's get what nvcc adds to C++ from the simulator. A few large headers are precompiled, and each is used
# for the headers that include it anyway.
check_headers() {
  local hub chain hubs=(slimgrad/lm/{model,detail/errors}.hpp slimgrad/tensor/tensor.hpp slimgrad/detail/plan/graph.hpp
    slimgrad/detail/backend/cpu.hpp Eigen/Core slimgrad/detail/core/errors.hpp)
  local -A using=([none]=-Iinclude)
  if command -v nvcc >/dev/null; then using[gpu]=$(precompile simulator/language.hpp -Itests -isystem "$(dirname "$(command -v nvcc)")/../include"); fi
  for hub in "${hubs[@]}"; do using[$hub]=$(precompile "$hub" $([[ $hub != */lm/* ]] || echo -DSLIMGRAD_COMPILED -DSLIMGRAD_COMPILED_IO)); done
  python3 tests/packaging/header_chains.py "${hubs[@]}" | while read -r hub chain; do
    [[ -z ${using[$hub]:-} ]] || echo "${using[$hub]} -include ${chain// / -include }"
  done | xargs -P "$(nproc)" -L 1 "${clang[@]}" -fsyntax-only -x c++ /dev/null
}

# The tests build these in groups, in which they would get each other's includes.
check_programs() {
  local using
  using=$(precompile slimgrad/slimgrad.hpp -DSLIMGRAD_COMPILED -DSLIMGRAD_COMPILED_IO)
  grep -L slimgrad/lm examples/*.cpp build/release/tests/programs.d/docs_*.cpp |
    xargs -P "$(nproc)" -L 1 "${clang[@]}" $using -Iexamples -fsyntax-only
}

# slimgrad::compiled must use the widest instructions, and still run on processors that lack them.
check_processors() {
  [[ $(uname -m) == x86_64 ]] || return 0
  local model
  objdump -d build/release/CMakeFiles/slimgrad_avx512_bf16.dir/src/*.o >"$work/engine.s"
  grep -q vdpbf16ps "$work/engine.s" || fail "bfloat16 products do not use the processor's dot products"
  for model in qemu64 Haswell-noTSX; do
    qemu-x86_64 -cpu $model $suite "--test-case=the engine's kernels*,products agree*" &>"$work/said" ||
      fail "on an emulated $model: $(cat "$work/said")"
  done
}

check_misuse() {
  local source=tests/packaging/misuse.cpp number sentence
  echo '#include <slimgrad/slimgrad.hpp>' >"$work/all.hpp"
  "${CXX:-g++}" "${flags[@]}" -x c++-header "$work/all.hpp"
  # g++ 12 forgets the diagnostic pragmas of a precompiled header.
  local check=("${CXX:-g++}" "${flags[@]}" -Wno-ignored-attributes -include "$work/all.hpp" -fsyntax-only $source)
  "${check[@]}"
  while read -r number sentence; do
    if "${check[@]}" "-DCASE=$number" 2>"$work/said"; then fail "misuse $number compiles"; fi
    if (($(wc -l <"$work/said") >= 30 || $(grep -c 'error:' "$work/said") > 1)) || ! grep -qF "$sentence" "$work/said"; then
      cat "$work/said" >&2
      fail "misuse $number must give one error, in under 30 lines, that says: $sentence"
    fi
  done < <(sed -nE 's|.*CASE == ([0-9]+) +// says (.*)|\1 \2|p' $source)
}

# With plain compiler calls. One file is built for speed, and the other with no optimisation, -march or OpenMP.
check_link() {
  "${compile[@]}" -O3 -march=native -fopenmp -c tests/packaging/make_tensor.cpp -o "$work/make.o" &
  "${compile[@]}" -O0 -c tests/packaging/use_tensor.cpp -o "$work/use.o"
  wait $!
  "${compile[@]}" -fopenmp "$work/make.o" "$work/use.o" -o "$work/one"
  "${compile[@]}" -fopenmp "$work/use.o" "$work/make.o" -o "$work/other"
  "$work/one" || fail "two files, native first"
  "$work/other" || fail "two files, baseline first"
}

# The suite's own plugin has slimgrad::compiled. These have the headers alone, and are also loaded as the program starts.
check_plugins() {
  local plugin
  "${compile[@]}" -fPIC -shared -s -fvisibility=hidden -Wl,--gc-sections tests/runtime/plugin.cpp -o "$work/hidden.so" &
  "${clang[@]}" -fPIC -shared tests/runtime/plugin.cpp -o "$work/visible.so"
  wait $!
  nm -DC --defined-only "$work/visible.so" >"$work/symbols"
  if grep -E 'best_build<|::(table|kernels)$' "$work/symbols"; then fail "a plugin could get another's kernel of the same name"; fi
  for plugin in "$work"/{hidden,visible}.so; do
    SLIMGRAD_TEST_PLUGIN=$plugin $suite '--source-file=*plugin_test*' >"$work/said" || fail "$plugin: $(cat "$work/said")"
    SLIMGRAD_TEST_PLUGIN=$plugin LD_PRELOAD=$plugin $suite '--source-file=*plugin_test*' >"$work/said" || fail "$plugin, linked: $(cat "$work/said")"
  done
}

check_growth() {
  local count size before=0
  for count in 30 60 120; do
    tests/packaging/chain.sh $count | "${compile[@]}" -DSLIMGRAD_COMPILED -O1 -c -x c++ - -o "$work/chain.o"
    size=$(wc -c <"$work/chain.o")
    ((before == 0 || 2 * size <= 5 * before)) || fail "$count operations make $size bytes, and half as many $before"
    before=$size
  done
}

# With clang and without OpenMP, whose runtime the sanitizer cannot see into.
check_races() {
  "${clang[@]}" -fsanitize=thread -g1 -Itests -Iexamples -include tests/support/main.cpp tests/train/threads_test.cpp -o "$work/races"
  "$work/races" >/dev/null || fail "two models on two threads"
}

# run_downstream NAME TARGET [CMAKE ARGUMENTS]
run_downstream() {
  cmake -S tests/packaging/downstream -B "$work/$1" -DCMAKE_DISABLE_FIND_PACKAGE_doctest=ON --no-warn-unused-cli "${@:3}" >/dev/null
  cmake --build "$work/$1" --target "$2" --parallel "$(nproc)" &>"$work/said" || fail "$(cat "$work/said")"
  "$work/$1/$2" || fail "the downstream project ($1)"
}

install_to() {
  cmake -S . -B "$work/$1-build" -DSLIMGRAD_TESTS=OFF -DSLIMGRAD_EXAMPLES=OFF "${@:2}" >/dev/null
  cmake --install "$work/$1-build" --prefix "$work/$1" >/dev/null
}

check_downstream() {
  local note='without AVX2 the kernels are several times slower'
  install_to prefix
  run_downstream installed with_headers -DCMAKE_PREFIX_PATH="$work/prefix"
  [[ $(uname -m) != x86_64 ]] || grep -qF "$note" "$work/said" || fail "nothing says that a build with no -march is slow"
  # The suite has the optimised engine, so this one is built the quickest way, which is by clang.
  run_downstream clang with_compiled -DCMAKE_PREFIX_PATH="$work/prefix" -DCMAKE_CXX_COMPILER=clang++-19 -DSLIMGRAD_DISPATCH=OFF -DSLIMGRAD_ENGINE_FLAGS=-O0
  if grep -F "$note" "$work/said"; then fail "slimgrad::compiled needs no -march"; fi
  run_downstream clang with_lm

  # The local copy of Eigen stands in for the download.
  install_to bundle -DCMAKE_DISABLE_FIND_PACKAGE_Eigen3=ON -DFETCHCONTENT_SOURCE_DIR_EIGEN="$eigen"
  run_downstream bundled with_headers -DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON -DCMAKE_PREFIX_PATH="$work/bundle" -DCMAKE_DISABLE_FIND_PACKAGE_Eigen3=ON

  git init -q -b main "$work/repository"
  cp -r CMakeLists.txt cli cmake include src "$work/repository"
  git -C "$work/repository" add .
  git -C "$work/repository" -c user.name=check -c user.email=check@invalid commit -q -m Snapshot
  run_downstream fetched with_headers -DSLIMGRAD_URL="file://$work/repository" -DCMAKE_CXX_COMPILER=clang++-19
}

(($# > 0)) || set -- layers headers programs processors misuse link plugins growth races downstream
for name in "$@"; do
  start=$SECONDS
  "check_$name"
  echo "ok: $name ($((SECONDS - start)) s)"
done
