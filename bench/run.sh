#!/usr/bin/env bash
# Runs the workloads in turn with PyTorch. Set PYTHON to an interpreter that has PyTorch, or one is installed in build/.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh

install_missing
build release bench_steps

python=${PYTHON:-build/pytorch/bin/python}
if [[ -z ${PYTHON:-} ]] && ! "$python" -c 'import torch' 2>/dev/null; then
  if conda=$(command -v micromamba || command -v mamba || command -v conda); then
    # On AMD processors the OpenBLAS build multiplies matrices twice as fast as the MKL one.
    "$conda" create -y -q -p "$PWD/build/pytorch" -c conda-forge 'pytorch>=2.13=cpu_generic*' 'libopenblas=*=*openmp*' numpy >&2
  else
    echo "No conda was found, so PyTorch comes from pip. On AMD processors that build is not its fastest." >&2
    python3 -m venv build/pytorch
    "$python" -m pip install torch numpy >&2
  fi
fi
"$python" -c 'import torch; print("PyTorch", torch.__version__)'
exec "$python" bench/compare.py --program build/release/bench/bench_steps "$@"
