"""Writes the first inputs for fuzz.cpp into a folder. Each starts with the letter of its parser."""

import json
import struct
import sys
from pathlib import Path

FILES = Path(__file__).parent / "files"


def gguf(metadata: dict[str, object]) -> bytes:
    """With one small tensor."""

    def value(each: object) -> tuple[int, bytes]:
        if isinstance(each, list):
            return 9, struct.pack("<IQ", value(each[0])[0], len(each)) + b"".join(value(item)[1] for item in each)
        if isinstance(each, str):
            return 8, struct.pack("<Q", len(each.encode())) + each.encode()
        return (6, struct.pack("<f", each)) if isinstance(each, float) else (4, struct.pack("<I", each))

    data = b"GGUF" + struct.pack("<IQQ", 3, 1, len(metadata))
    data += b"".join(value(key)[1] + struct.pack("<I", value(each)[0]) + value(each)[1] for key, each in metadata.items())
    data += value("token_embd.weight")[1] + struct.pack("<IQQIQ", 2, 4, 4, 0, 0)
    return data + bytes(-len(data) % 32 + 64)


def seeds() -> list[bytes]:
    found = [b"j" + case["template"].encode() for case in json.loads((FILES / "text/templates.json").read_text())["cases"]]
    found += [b"m" + path.read_bytes() for path in FILES.glob("models/*/config.json")]
    for kind in ("llama2", "metaspace", "smollm", "qwen"):
        tokenizer = json.loads((FILES / f"text/{kind}.json").read_text())
        tokenizer["model"].update(vocab={"<unk>": 0, "a": 1, "s": 2, "as": 3, "<0x0A>": 4}, merges=["a s"])
        found.append(b"t" + json.dumps(tokenizer).encode())
    shape = {f"llama.{key}": 4 for key in ("context_length", "embedding_length", "block_count", "feed_forward_length")}
    for kind in ("llama", "gpt2"):
        found.append(b"g" + gguf({"general.architecture": "llama", **shape, "llama.attention.head_count": 2, "llama.rope.scaling.factor": 2.0, "tokenizer.ggml.model": kind,
                                  "tokenizer.ggml.tokens": ["<s>", "a", "s", "as"], "tokenizer.ggml.token_type": [3, 1, 1, 1], "tokenizer.ggml.scores": [0.0] * 4,
                                  "tokenizer.ggml.merges": ["a s"], "tokenizer.ggml.bos_token_id": 0}))
    table = 'Title\nprompt;Completion;history\n"a ""b""\r\nc";d;"[[""x"", ""y""]]"\n'
    return found + [b"d" + (FILES / "chat/chats.jsonl").read_bytes(), b'd[{"instruction": "a", "input": "b", "output": 1, "system": "c"}, {"text": "d"}]', b"dPlain text",
                    b"c" + table.encode(), b"c" + table.encode("utf-16"), "eIt's <|end|> caf\u00e9 12".encode()]


for number, seed in enumerate(seeds()):
    (Path(sys.argv[1]) / f"seed{number}").write_bytes(seed)
