# shellcheck shell=bash
# Shared by the other scripts, which run it from the root of the repository.

# What <slimgrad/lm.hpp> and the slimgrad program need.
lm_packages=(libicu-dev libcsv-dev libcli11-dev libcurl4-openssl-dev libssl-dev ca-certificates)

apt_install() {
  local as_root=()
  if ((EUID != 0)); then as_root=(sudo); fi
  echo "Installing $*" >&2
  "${as_root[@]}" apt-get update -qq >&2 &&
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# Installs the compiler, CMake, Eigen, nlohmann/json and any Debian packages named, if they are missing. Where that
# cannot be done it goes on, because CMake can fetch the headers itself.
install_missing() {
  local tools=() missing=() package
  command -v "${CXX:-c++}" >/dev/null || tools+=(g++)
  command -v cmake >/dev/null || tools+=(cmake)
  command -v make >/dev/null || tools+=(make)
  if command -v apt-get >/dev/null; then
    for package in libeigen3-dev nlohmann-json3-dev "$@"; do
      dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    if ((${#tools[@]} + ${#missing[@]} == 0)) || apt_install "${tools[@]}" "${missing[@]}"; then return; fi
    echo "The packages could not be installed." >&2
  fi
  if ((${#tools[@]} > 0)); then
    echo "Please install: ${tools[*]}" >&2
    return 1
  fi
}

# cuDNN's front end is a folder of headers, which NVIDIA ships in a Python package.
fetch_cudnn_frontend() {
  export CUDNN_FRONTEND_ROOT=${CUDNN_FRONTEND_ROOT:-$PWD/build/cudnn-frontend}
  [[ -f $CUDNN_FRONTEND_ROOT/include/cudnn_frontend.h ]] && return
  python3 -m pip download -q --retries 1 --no-deps --only-binary :all: -d "$CUDNN_FRONTEND_ROOT" nvidia-cudnn-frontend==1.35.1 >&2 &&
    python3 -m zipfile -e "$CUDNN_FRONTEND_ROOT"/*.whl "$CUDNN_FRONTEND_ROOT"
}

# Huge pages spare clang and clang-tidy a tenth of their time. Tests must not get this, since they measure memory.
with_huge_pages() { GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864 "$@"; }

# Ninja keeps every core busy, and ccache spares what has not changed. A build folder keeps what it was first given.
use_build_tools() {
  if command -v ninja >/dev/null; then export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}; fi
  if command -v ccache >/dev/null; then
    export CMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER-ccache} CMAKE_CUDA_COMPILER_LAUNCHER=${CMAKE_CUDA_COMPILER_LAUNCHER-ccache}
    export CCACHE_DEPEND=true # A miss then costs no run of the preprocessor.
  fi
}

# build PRESET [TARGET...]
build() {
  local targets=("${@:2}")
  (($# > 1)) || targets=(all)
  use_build_tools
  cmake --preset "$1" --log-level=WARNING >/dev/null
  with_huge_pages cmake --build --preset "$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}" --target "${targets[@]}" >&2
}
