#!/usr/bin/env bash
# run.sh [STAGE...]: runs the bundle that `scripts/test_gpu.sh --bundle` built. By default it runs every stage.
# Each stops within eight minutes, and all within DEADLINE_SECONDS if that is set. Their logs go to LOGS, or to logs/.
set -euo pipefail
logs=$(realpath -m "${LOGS:-$(dirname "$0")/logs}")
cd "$(dirname "$0")"
python=${PYTHON:-python3}

fail() {
  echo "run.sh: $*" >&2
  exit 1
}

# The sanitizer slows every launch, so each tool gets the tests that reach what it checks.
sanitize() {
  command -v compute-sanitizer || { echo "compute-sanitizer, of the CUDA toolkit, is not on the PATH." && return 77; }
  compute-sanitizer --error-exitcode 1 --tool "${@:2}" ./gpu_suite "--test-case=$1"
}
benchmark() { "$python" bench/compare.py --program "$PWD/bench_steps" --device cuda --rounds 1 "$@"; }

stage_kernels() { ./gpu_suite '--test-case=kernels:*,a decoder trains*'; }
stage_suite() { ./gpu_suite '--test-case-exclude=kernels:*,a decoder trains*' && ./memory_policies --device cuda; }
stage_program() {
  ./slimgrad --help >/dev/null || { echo "The program was not built, or its libraries are not here." && return 77; }
  "$python" tests/cli/check_gpu.py slimgrad
}
stage_memcheck() {
  sanitize 'kernels:*,map agrees*,map shares*,the matrix product*,argmax*,views and indexing*,Offload gives*,a transferred*,one model source*,*offloaded*' \
    memcheck --track-stream-ordered-races all
}
shares_memory='kernels: fused attention*,kernels: norms*,kernels: an embedding*,map agrees*float*,map shares*,argmax*'
stage_racecheck() { sanitize "$shares_memory" racecheck; }
stage_synccheck() { sanitize "$shares_memory" synccheck; }
stage_eager() { benchmark --modes eager --must-win gpt2_16x1024 llama1b llama1b_8bit; }
stage_others() { benchmark --modes eager gpt2_64x128 resnet18_128; }
# PyTorch needs a C compiler for these two.
stage_compiled_gpt2() { benchmark --modes compiled gpt2_16x1024; }
stage_compiled_llama() { benchmark --modes compiled llama1b; }

all=(kernels suite program memcheck racecheck synccheck eager others compiled_gpt2 compiled_llama)
(($# > 0)) || set -- "${all[@]}"
for name in "$@"; do [[ " ${all[*]} " == *" $name "* ]] || fail "there is no stage '$name'; they are ${all[*]}"; done
[[ -f gpu_suite ]] || fail "this is not a bundle; build one with scripts/test_gpu.sh --bundle"
nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv,noheader || fail "there is no GPU here, so nothing was tested"

# On many machines, cuBLAS and cuDNN are only inside PyTorch's packages.
wheels=$("$python" -c 'import glob, nvidia; print(":".join(lib for folder in nvidia.__path__ for lib in glob.glob(folder + "/*/lib")))' 2>/dev/null || true)
export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${wheels:+$wheels:}$PWD/lib
if ldd gpu_suite | grep 'not found'; then fail "name the folder of those libraries in LD_LIBRARY_PATH"; fi

mkdir -p "$logs"
export python shares_memory
export -f sanitize benchmark "${all[@]/#/stage_}"
failures=()
for name in "$@"; do
  left=$((${DEADLINE_SECONDS:-1000000} - SECONDS)) status=124 start=$SECONDS
  if ((left > 0)); then
    status=0
    timeout --kill-after 5 $((left < 470 ? left : 470)) bash -c "stage_$name" &>"$logs/$name.log" || status=$?
    tail -n 12 "$logs/$name.log"
  fi
  case $status in
    0) verdict=passed ;;
    77) verdict="was skipped" ;;
    124 | 137) verdict="ran out of time" ;;
    *) verdict="failed with status $status" ;;
  esac
  echo "== $name $verdict, in $((SECONDS - start)) s" | tee -a "$logs/summary.log"
  ((status == 0)) || failures+=("$name")
done
((${#failures[@]} == 0)) || fail "these did not pass: ${failures[*]}; see $logs"
