#!/usr/bin/env python3
"""Fetches a sentence embedder unless it is a folder, and turns pairs of texts into its tokens.

Each line of the input is a JSON object with the strings "anchor" and "positive". It writes a JSON list of pairs of lists
of ids, and prints the model's folder. It needs the packages huggingface_hub and tokenizers<1.
"""

import argparse
import json
import pathlib
import sys

from prepare_text import decode, model_folder, tokenizer_in


def pair_of(line: str, number: int) -> list[str]:
    try:
        record = json.loads(line)
    except ValueError as error:
        raise ValueError(f"line {number} is not JSON: {error}") from None
    if not isinstance(record, dict) or not all(isinstance(record.get(key), str) for key in ("anchor", "positive")):
        raise ValueError(f'line {number} must be an object with the strings "anchor" and "positive"')
    return [record["anchor"], record["positive"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a name such as sentence-transformers/all-MiniLM-L6-v2, or a folder")
    parser.add_argument("pairs", type=pathlib.Path)
    parser.add_argument("output", type=pathlib.Path)
    parser.add_argument("--encoding", help="of a file that is not UTF-8 and has no byte order mark")
    parser.add_argument("--context", type=int, default=256, help="a longer text is cut to this many tokens")
    args = parser.parse_args()
    try:
        lines = decode(args.pairs.read_bytes(), args.encoding).split("\n")
        pairs = [pair_of(line, number) for number, line in enumerate(lines, 1) if line.strip()]
    except (OSError, LookupError, ValueError) as error:
        sys.exit(f"error: cannot read '{args.pairs}': {error}")
    if args.context < 3:
        sys.exit(f"error: --context is {args.context} but must be at least 3")
    folder = model_folder(args.model)
    tokenizer = tokenizer_in(folder)
    tokenizer.enable_truncation(args.context)
    args.output.write_text(json.dumps([[tokenizer.encode(text).ids for text in pair] for pair in pairs]))
    print(folder)


if __name__ == "__main__":
    main()
