# shellcheck shell=bash
# The body of finetune_gpt2.sh and finetune_llama.sh, which set `name` and an `example` of a model.
# It fetches a model, turns a text into tokens, and fine-tunes on it. Python is used only for the first two.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
program=$root/build/release/examples/$name
build_in_root() { (cd "$root" && source scripts/setup.sh && install_missing ${PMIX_RANK:+libopenmpi-dev} && build "$1" "$name"); }

if (($# < 2)) || [[ $1 == -* || $2 == -* ]]; then
  echo "usage: $0 MODEL TEXT [--prompt WORDS] [--encoding NAME] [options]"
  echo "MODEL is a name on huggingface.co, such as $example, or a folder."
  build_in_root release && "$program" --help | grep -vE '^  --(model|tokens) '
  [[ ${1:-} == --help || ${1:-} == -h ]]
  exit
fi

for_text=("$1" "$2") for_training=() preset=release
shift 2
while (($# > 0)); do
  [[ $1 != --*=* ]] || set -- "${1%%=*}" "${1#*=}" "${@:2}"
  case $1 in
    --prompt | --encoding) for_text+=("$1=${2?$1 needs a value}") ;;
    *) for_training+=("${@:1:2}") ;;
  esac
  [[ $1 != --device || ${2:-} != cuda* ]] || preset=cuda
  shift $(($# > 1 ? 2 : 1))
done

# Under mpirun every rank runs this script, so they take turns to install, fetch and build.
mkdir -p "$root/build"
exec 4>"$root/build/lock"
flock 4

python=${PYTHON:-$root/build/python/bin/python}
if [[ -z ${PYTHON:-} ]] && ! "$python" -c 'import huggingface_hub; from tokenizers import ByteLevelBPETokenizer' 2>/dev/null; then
  python3 -m venv "$root/build/python"
  "$python" -m pip install -q huggingface_hub 'tokenizers<1' >&2 # Version 1 has another interface.
fi

exec 3<>"$(mktemp)"
rm "$(readlink /dev/fd/3)" # Without a name, the tokens' file goes however the run ends.
folder=$("$python" "$root/examples/prepare_text.py" "${for_text[@]:0:2}" /dev/fd/3 "${for_text[@]:2}")
build_in_root $preset
exec 4>&-
exec "${program/\/build\/release\//\/build\/$preset\/}" --model "$folder" --tokens /dev/fd/3 "${for_training[@]}"
