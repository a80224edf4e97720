"""Compares the slimgrad program with tokenizers, transformers, PEFT and llama.cpp on a published model.

usage: check_published.py PROGRAM MODEL_FOLDER [text] [numbers] [training] [exports=LLAMA_CPP_BIN]

`text` needs only the model's tokenizer and config.json. The others need its weights, and the last two a chat template.
"""

import json
import math
import random
import subprocess
import sys
import sysconfig
import tempfile
import unicodedata
from pathlib import Path
from typing import Any

import peft
import tokenizers
import torch
import transformers

from generate_text import FRAGMENTS, padded

PROGRAM, MODEL = sys.argv[1], Path(sys.argv[2])
CHATS = Path(__file__).parents[2] / "examples" / "chats.jsonl"
SCRATCH = tempfile.TemporaryDirectory()
WORK = Path(SCRATCH.name)


def slimgrad(*arguments: object) -> list[Any]:
    out = subprocess.run([PROGRAM, *map(str, arguments), "--json"], check=True, stdout=subprocess.PIPE).stdout
    return [json.loads(line) for line in out.splitlines()]


def check_text() -> None:
    """Over a megabyte: Python's own source, the tests' fragments, and characters from all of Unicode."""
    dice = random.Random(0)
    letters = [chr(c) for c in range(1, 0x20000) if unicodedata.category(chr(c)) not in ("Cn", "Cs")]
    texts = [path.read_text() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-c]*.py"))[:14]]
    texts += ["".join(dice.choices(FRAGMENTS, k=1000)) for _ in range(80)]
    texts += ["".join("".join(letters[at : at + dice.randrange(1, 9)]) + dice.choice(["", " "]) for at in dice.choices(range(len(letters)), k=500)) for _ in range(50)]
    (WORK / "texts.jsonl").write_text("".join(json.dumps({"text": "." + text + "."}) + "\n" for text in texts))
    tokenizer = tokenizers.Tokenizer.from_file(str(MODEL / "tokenizer.json"))
    for text, record in zip(texts, slimgrad("data", MODEL, WORK / "texts.jsonl"), strict=True):
        ids = tokenizer.encode("." + text + ".").ids
        assert record["ids"][: len(ids)] == ids and len(record["ids"]) <= len(ids) + 1, text[:200]
    print("The same ids for", sum(len(text.encode()) for text in texts), "bytes")


def reference() -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)


def check_numbers() -> None:
    text = "The lighthouse keeper climbed the stairs at dusk, and"
    (WORK / "a.txt").write_text(text)
    model, ids = reference(), torch.tensor([slimgrad("data", MODEL, WORK / "a.txt")[0]["ids"]])
    gap = abs(model(ids, labels=ids).loss.item() - slimgrad("evaluate", MODEL, WORK / "a.txt", "--type", "float")[0]["loss"])
    greedy = model.generate(ids[:, :-1], max_new_tokens=40, do_sample=False)[0, ids.shape[1] - 1 :].tolist()
    assert gap < 1e-4 and greedy == slimgrad("generate", MODEL, "--raw", "--prompt", text, "--tokens", 40, "--type", "float")[0]["ids"]
    print(f"The same {len(greedy)} greedy tokens, and a loss within {gap:.0e}")


def check_training() -> None:
    """Both start from one new adapter of PEFT's, and see the same four records at every step."""
    lines = CHATS.read_text().splitlines()[:4]
    (WORK / "few.jsonl").write_text("\n".join(lines))
    records = slimgrad("data", MODEL, WORK / "few.jsonl")
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    assert [record["ids"] for record in records] == [tokenizer.apply_chat_template(json.loads(line)["messages"], return_dict=False) for line in lines]
    torch.manual_seed(0)
    model = peft.get_peft_model(reference(), peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM"))
    model.save_pretrained(WORK / "start")
    steps = slimgrad("finetune", WORK / "start", WORK / "few.jsonl", "--out", WORK / "twelve", "--steps", 12, "--type", "float", "--samples", 0)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer, gaps = torch.optim.AdamW(trained, weight_decay=0), []
    for step in steps:
        optimizer.param_groups[0]["lr"] = step["lr"]
        loss = model(**padded(records)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        gaps.append(abs(loss.item() - step["loss"]))
    print(f"Twelve losses, from {steps[0]['loss']:.3f} to {steps[-1]['loss']:.3f}, within {max(gaps):.0e}")
    assert max(gaps) < 1e-4


def check_exports(llama_cpp: Path) -> None:
    chat = json.loads(CHATS.read_text().splitlines()[0])["messages"]
    tuned, merged, gguf = WORK / "tuned", WORK / "merged", WORK / "tuned.gguf"
    slimgrad("finetune", MODEL, CHATS, "--out", tuned, "--context", 256, "--steps", 40, "--lr", 1e-3, "--samples", 0)
    slimgrad("export", tuned, "--out", merged)
    slimgrad("export", tuned, "--out", gguf)
    for folder, loader in ((tuned, peft.AutoPeftModelForCausalLM), (merged, transformers.AutoModelForCausalLM)):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        prompt = tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True, return_tensors="pt", return_dict=True)
        made = loader.from_pretrained(folder).generate(**prompt, max_new_tokens=40, do_sample=False)[0, prompt["input_ids"].shape[1] :]
        assert tokenizer.decode(made, skip_special_tokens=True) == chat[1]["content"], tokenizer.decode(made)
    said = subprocess.run([llama_cpp / "llama-cli", "-m", gguf, "-p", chat[0]["content"], "--single-turn", "--jinja", "--temp", "0", "-n", "40", "-c", "256"], check=True, capture_output=True, text=True, stdin=subprocess.DEVNULL).stdout
    assert chat[1]["content"] in said, said
    subprocess.run([llama_cpp / "llama-quantize", gguf, WORK / "k.gguf", "Q4_K_M"], check=True, capture_output=True)
    (WORK / "new.csv").write_text("question,answer\nWho keeps the key?,Old Brannock keeps the key.\n")
    losses = [step["loss"] for step in slimgrad("finetune", WORK / "k.gguf", WORK / "new.csv", "--out", WORK / "again", "--steps", 15, "--samples", 0)]
    assert math.isfinite(losses[0]) and losses[-1] < losses[0] / 4, losses
    print(f"PEFT, transformers and llama.cpp give the taught answer. A Q4_K_M file trains from {losses[0]:.2f} to {losses[-1]:.2f}")


if __name__ == "__main__":
    for part in sys.argv[3:]:
        if part.startswith("exports="):
            check_exports(Path(part.removeprefix("exports=")))
        else:
            {"text": check_text, "numbers": check_numbers, "training": check_training}[part]()
