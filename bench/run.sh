#!/usr/bin/env bash
# Runs the workloads in turn with PyTorch. Set PYTHON to an interpreter that has PyTorch, transformers and PEFT, or they
# are installed in build/.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh

install_missing "${lm_packages[@]}"
build release bench_steps bench_lora bench_peak

has_peer() { "$1" -c 'import torch, peft' 2>/dev/null; }

pythons=()
if [[ -n ${PYTHON:-} ]]; then
  pythons=("$(command -v "$PYTHON")")
elif conda=$(command -v micromamba || command -v mamba || command -v conda); then
  # Which build is the faster depends on the processor and the workload.
  declare -A packages=([MKL]='pytorch>=2.13=cpu_mkl*' [OpenBLAS]='pytorch>=2.13=cpu_generic* libopenblas=*=*openmp*')
  for name in MKL OpenBLAS; do
    pythons+=("build/$name/bin/python")
    has_peer "${pythons[-1]}" && continue
    read -ra wanted <<<"${packages[$name]}"
    "$conda" create -y -q -p "$PWD/build/$name" -c conda-forge "${wanted[@]}" numpy pip gperftools >&2
    "${pythons[-1]}" -m pip install -q transformers peft >&2
  done
else
  echo "No conda was found, so PyTorch comes from pip, without tcmalloc. That is not its fastest set-up." >&2
  pythons=(build/pip/bin/python)
  has_peer "${pythons[0]}" || { python3 -m venv build/pip && "${pythons[0]}" -m pip install torch numpy transformers peft >&2; }
fi
for python in "${pythons[@]}"; do "$python" -c 'import sys, torch; print("PyTorch", torch.__version__, "in", sys.prefix)'; done
exec "${pythons[0]}" bench/compare.py --program build/release/bench/bench_steps "${pythons[@]/#/--python=}" "$@"
