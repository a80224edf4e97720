"""Writes files/text, with the ids that `tokenizers` gives and the text that transformers' templates give, and files/chat,
a tiny chat model with transformers' and PEFT's numbers.

It needs torch, transformers, tokenizers and peft.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import peft
import tokenizers
import torch
import transformers
from tokenizers import AddedToken, Regex, decoders, normalizers, pre_tokenizers, processors
from transformers.utils.chat_template_utils import _compile_jinja_template

FILES = Path(__file__).parent / "files"

FRAGMENTS = [
    "The", " cat", " sat", " on", " the", " mat", ".", ", ", " isn't", " I'LL", " we've", "'s", " ", "  ", "    ", "\n", "\n\n", "\r\n", "\t",
    " \n ", "\u00a0", "\u3000", "\u2028", "\u0085", "\x0b", "\x1f", "\x00", "7", "2048", " 3.14159", "\u0663\u0664", "\u00bd", "\u2167",
    "caf\u00e9", "cafe\u0301", " Stra\u00dfe", "\u017f", "\u212b", " \u043c\u0438\u0440", " \u03ba\u03cc\u03c3\u03bc\u03bf\u03c2", "\u4f60\u597d", "\u3053\u3093\u306b\u3061\u306f",
    "\ud55c\uae00", "\u1112\u1161\u11ab", " \u0633\u0644\u0627\u0645", " \u05e9\u05dc\u05d5\u05dd", " \u0928\u092e\u0938\u094d\u0924\u0947", "\u0e2a\u0e27\u0e31\u0e2a\u0e14\u0e35",
    "\U0001f600", "\U0001f469\u200d\U0001f4bb", "\U0001f1ef\U0001f1f5", "\u2581", "\ufeff", "\ufffd", "for (int i = 0; i < n; ++i) {", "x_y->z();", "}\n", "#!/bin/sh", "aaaaaaa",
    "<s>", "</s>", "<|end|>", "<|end", "[tool]", " word ", "sword", "<0x41>", "CamelCase", "!!!", "...\n",
]
WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
KINDS = ["gpt2", "smollm", "llama3", "qwen", "llama2", "metaspace", "gemma"]


def mixed_text(pieces: int) -> str:
    """The test draws the same fragments."""
    state, parts = 1, []
    for _ in range(pieces):
        state = state * 48271 % 2147483647
        parts.append(FRAGMENTS[state % len(FRAGMENTS)])
    return "".join(parts)


def make_tokenizer(kind: str, text: str, size: int) -> tokenizers.Tokenizer:
    """A small vocabulary with the stages of a published one."""
    is_byte_level = kind in KINDS[:4]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=kind == "llama3") if is_byte_level else tokenizers.models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=kind != "metaspace"))
    if is_byte_level:
        first = {"gpt2": [], "smollm": [pre_tokenizers.Digits(individual_digits=True)]}.get(kind)
        split = pre_tokenizers.Split(Regex(WORDS % (r"\p{N}{1,3}" if kind == "llama3" else r"\p{N}")), "isolated")
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*([split] if first is None else first), pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=first is not None)])
        tokenizer.decoder = decoders.ByteLevel()
        if kind == "qwen":
            tokenizer.normalizer = normalizers.NFC()
    else:
        mark = normalizers.Replace(" ", "\u2581")
        if kind == "metaspace":
            tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        else:
            tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("\u2581"), mark]) if kind == "llama2" else mark
        if kind == "gemma":
            tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
        strip = [] if kind == "gemma" else [decoders.Strip(" ", 1, 0)]
        tokenizer.decoder = decoders.Sequence([decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse(), *strip])
    spare = [] if is_byte_level else ["<unk>"] + [f"<0x{byte:02X}>" for byte in range(256 if kind != "metaspace" else 0)]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size + len(spare), special_tokens=spare, show_progress=False, max_token_length=8,
        **(dict(initial_alphabet=pre_tokenizers.ByteLevel.alphabet()) if is_byte_level else dict(limit_alphabet=70)))
    tokenizer.train_from_iterator(text.splitlines(keepends=True), trainer)
    saved = json.loads(tokenizer.to_str())
    saved["added_tokens"] = saved["added_tokens"][:1]
    if kind in ("gpt2", "llama2"):
        saved["model"]["merges"] = [" ".join(merge) for merge in saved["model"]["merges"]]
    return tokenizers.Tokenizer.from_str(json.dumps(saved))


def with_added_tokens(tokenizer: tokenizers.Tokenizer, kind: str) -> tokenizers.Tokenizer:
    tokenizer.add_special_tokens(["<s>", "</s>", AddedToken("<|end|>", lstrip=kind == "qwen", rstrip=kind in ("llama2", "smollm"))])
    tokenizer.add_tokens([AddedToken("[tool]", normalized=True), AddedToken("word", single_word=True, normalized=False)])
    if kind in ("llama3", "llama2", "metaspace", "gemma"):
        tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", tokenizer.token_to_id("<s>"))])
    return tokenizer


def digest(numbers: list[int] | bytes) -> int:
    value = 0
    for number in numbers:
        value = (value * 1000003 + number) % 2147483647
    return value


def write_tokenizers(folder: Path) -> None:
    expected: dict[str, Any] = {"fragments": FRAGMENTS, "pieces": 6000}
    text = mixed_text(expected["pieces"])
    for kind in KINDS:
        tokenizer = with_added_tokens(make_tokenizer(kind, text, 360 if kind in KINDS[:4] else 170), kind)
        tokenizer.save(str(folder / f"{kind}.json"), pretty=False)
        ids = tokenizer.encode(text).ids
        expected[kind] = {"each": [tokenizer.encode(f, add_special_tokens=False).ids for f in FRAGMENTS], "count": len(ids), "ids": digest(ids), "text": digest(tokenizer.decode(ids).encode())}
    (folder / "ids.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


TEMPLATES = [
    "{% for m in messages %}\n  {% if m.role == 'user' %}\n    Q: {{ m.content }}\n  {% else %}\nA{{ loop.index }}/{{ loop.length }}\n  {% endif %}\n{% endfor %}\n",
    "a  {#- gone -#}  b\n   {# whole line #}\n {%+ if true +%}\n c {{- ' d ' -}} \n e{% endif -%}\n\n f {{ '}}' }} {{ {'a': {'b': 1}}}}\r\nend\n\n",
    "{% set ns = namespace(last=-1, seen=false) %}{% for m in messages[::-1] %}{% if not ns.seen and m['role'] == 'user' %}{% set ns.last = messages|length - 1 - loop.index0 %}{% set ns.seen = true %}{% endif %}{% set lost = 1 %}{% endfor %}{{ ns.last }} {{ lost is defined }}",
    "{{ messages[1].content.split('</think>')[-1].lstrip('\\n') }}|{{ messages[1].content.split('</think>')[0].rstrip('\\n').split('<think>')[-1].strip() }}|{{ ' a  b '.split() }}|{{ 'a,b,c'.split(',', 1) }}",
    "{{ tools|tojson }}\n{{ tools[0]|tojson(indent=4) }}\n{{ tools[0].parameters|tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')) }} {{ tools }}",
    "{% for key, value in tools[0].parameters|items if key != 'empty' %}{{ key }}={{ value }}{{ ', ' if not loop.last }}{% else %}none{% endfor %}{% for x in [] %}{% else %} nothing{% endfor %} {{ tools[0].parameters|dictsort|map('first')|join('+') }}",
    "{{ messages|selectattr('role', 'equalto', 'user')|map(attribute='content')|list }} {{ messages|rejectattr('extra', 'defined')|list|length }} {{ [1, 2, 3, 0]|reject('odd')|select|join }}",
    "{% macro tree(node, depth=0) %}{{ '-' * depth }}{{ node.name|title }};{% for child in node.children|default([]) %}{{ tree(child, depth=depth + 1) }}{% endfor %}{% endmacro %}{{ tree({'name': 'the root', 'children': [{'name': 'leaf'}]})|trim|upper }}",
    "{{ 7 // 2 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 7 / 2 }} {{ 1 + 2 * 3 - 4 }} {{ 1 ~ 2 * 2 }} {{ 1.5 * 2 }} {{ (1 == 1) != (0 % 2 == 0) }} {{ not 1 in [2] and 'x' or 'y' }} {{ 'a' < 'b' }} {{ none }} {{ '12'|int + 1 }}",
    "{{ 'h\\u00e9llo'[1:3] }} {{ 'h\u00e9llo'|length }} {{ 'h\u00e9'[-1]|upper }} {{ 'abc'|reverse }} {{ range(5, 0, -2)|list }} {{ [1, 2, 3][-2:] + [4] }} {{ \"it's\" ' joined' }} {{ 'a\\tb'|replace('\\t', '_') }} {{ 'x\\ny\\n\\nz'|indent(2) }}",
    "{% for m in messages %}{% if loop.first %}{% continue %}{% endif %}{{ loop.previtem.role }}>{% if loop.nextitem is undefined %}{% break %}{% endif %}{% generation %}{{ m.get('extra', 'plain') }}{% endgeneration %};{% endfor %}",
    "{% set a, b = ['x', 'y'] %}{% set both %}{{ a }}-{{ b }}{% endset %}{{ both }} {{ 'role' in messages[0] }} {{ 'z' not in both }} {{ missing }}{{ missing|length }} {{ messages[0].nothing is none }} {{ tools is iterable and tools is not mapping and tools is not string }} {{ both.startswith(('q', 'x')) }}",
]
VARIABLES = {
    "messages": [{"role": "user", "content": " Hi <b> "}, {"role": "assistant", "content": "<think>\nhm\n</think>\n\nHello", "extra": "more"}, {"role": "user", "content": "It's \u00e9"}],
    "tools": [{"name": "look_up", "parameters": {"type": "object", "Required": ["\u00fc<", 1, 2.5, True, None], "empty": {}}}],
}

CHAT_TEMPLATE = """\
{{ bos_token }}
{%- for message in messages %}
    {%- if message.role == 'system' and not loop.first %}{{ raise_exception('A system message must come first') }}{% endif %}
    {{- '<|' + message.role + '|>\\n' }}
    {%- if message.role == 'assistant' %}{% generation %}{{ message.content | trim }}<|end|>{% endgeneration %}{% else %}{{ message.content }}<|end|>{% endif %}
    {{- '\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|assistant|>\\n' }}{% endif %}
"""
CHATS = [
    [("user", "What is the cat's name?"), ("assistant", "Her name is Mat.")],
    [("system", "Be brief."), ("user", "Say 42"), ("assistant", " 42 "), ("user", "Again, caf\u00e9"), ("assistant", "42 again \U0001f600")],
    [("user", "Where did she sit?"), ("assistant", "On the mat")],
]


def padded(records: list[Any]) -> dict[str, torch.Tensor]:
    longest = max(len(record["ids"]) for record in records)
    return {key: torch.tensor([r[own] + [pad] * (longest - len(r[own])) for r in records]) for key, own, pad in (("input_ids", "ids", 0), ("labels", "labels", -100))}


def write_chat_model(folder: Path) -> None:
    inner = make_tokenizer("llama3", " ".join(text for chat in CHATS for _, text in chat), 282)
    inner.add_special_tokens(["<s>", "</s>", "<|end|>", "<|system|>", "<|user|>", "<|assistant|>"])
    inner.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", inner.token_to_id("<s>"))])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=inner, bos_token="<s>", eos_token="</s>", chat_template=CHAT_TEMPLATE)
    tokenizer.save_pretrained(folder)
    inner.save(str(folder / "tokenizer.json"), pretty=False)
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=288, hidden_size=32, intermediate_size=32, num_hidden_layers=2, num_attention_heads=4, num_key_value_heads=2, max_position_embeddings=256,
        tie_word_embeddings=True, initializer_range=0.2, bos_token_id=tokenizer.bos_token_id, eos_token_id=tokenizer.eos_token_id)
    transformers.LlamaForCausalLM(config).to(torch.bfloat16).save_pretrained(folder)
    chats = [[{"role": role, "content": text} for role, text in chat] for chat in CHATS]
    (folder / "chats.jsonl").write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
    records = []
    for chat in chats:
        made = tokenizer.apply_chat_template(chat, return_dict=True, return_assistant_tokens_mask=True)
        records.append({"ids": made["input_ids"], "labels": [i if counts else -100 for i, counts in zip(made["input_ids"], made["assistant_masks"])]})

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    prompt = tokenizer.apply_chat_template(chats[0][:1], add_generation_prompt=True, return_tensors="pt", return_dict=True)
    greedy = model.generate(**prompt, max_new_tokens=8, do_sample=False)[0, prompt["input_ids"].shape[1]:].tolist()
    model = peft.get_peft_model(model, peft.LoraConfig(r=2, lora_alpha=4, target_modules="all-linear", task_type="CAUSAL_LM"))
    model.peft_config["default"].base_model_name_or_path = "chat"
    model.peft_config["default"].target_modules = {name.split(".")[-1] for name in model.peft_config["default"].target_modules}
    model.save_pretrained(folder / "adapter", save_embedding_layers=False)
    (folder / "adapter" / "README.md").unlink()
    # Twelve steps on all the records at once, with finetune's schedule for a warm-up of 2.
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, weight_decay=0.1)
    losses = []
    for step in range(12):
        optimizer.param_groups[0]["lr"] = 0.01 * ((step + 1) / 2 if step < 2 else 0.55 + 0.45 * torch.cos(torch.tensor(torch.pi * (step - 2) / 10)).item())
        loss = model(**padded(records)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    (folder / "expected.json").write_text(json.dumps({"records": records, "greedy": greedy, "losses": losses}) + "\n")


def main() -> None:
    for name in ("text", "chat"):
        shutil.rmtree(FILES / name, ignore_errors=True)
        (FILES / name).mkdir(parents=True)
    write_tokenizers(FILES / "text")
    cases = [{"template": each, "output": _compile_jinja_template(each).render(**VARIABLES)} for each in TEMPLATES]
    (FILES / "text" / "templates.json").write_text(json.dumps({"variables": json.dumps(VARIABLES), "cases": cases}, indent=1) + "\n")
    write_chat_model(FILES / "chat")


if __name__ == "__main__":
    main()
