#!/usr/bin/env python3
"""Checks that the manual's links lead to files and headings, and that each page which the code names exists.

Links to other sites are not followed.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CODE_FOLDERS = [".ci", "bench", "cli", "cmake", "examples", "include", "scripts", "src", "tests"]
CODE_SUFFIXES = {"", ".cmake", ".cpp", ".cu", ".hpp", ".in", ".py", ".sh", ".txt"}


def prose(page: Path) -> str:
    """The page with its fenced code turned into blank lines."""
    text = page.read_text(encoding="utf-8")
    return re.sub(r"(?ms)^```.*?^```$", lambda block: "\n" * block[0].count("\n"), text)


@cache
def anchors(page: Path) -> set[str]:
    """The anchors that GitHub gives to the page's headings."""
    titles = re.findall(r"(?m)^#+ (.*)", prose(page))
    slugs = Counter(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)
    return {f"{slug}-{n}" if n else slug for slug, count in slugs.items() for n in range(count)}


def place(file: Path, text: str, offset: int) -> str:
    line = text.count("\n", 0, offset) + 1
    return f"{file.relative_to(ROOT)}:{line}"


def broken_links(page: Path) -> Iterator[str]:
    text = re.sub(r"`[^`\n]*`", "code", prose(page))
    for link in re.finditer(r"\]\((?!\w+:)([^)#]*)(?:#([^)]*))?\)", text):
        path, anchor = link.groups()
        target = (page.parent / path).resolve() if path else page
        if not target.exists():
            yield f"{place(page, text, link.start())}: there is no file {path}"
        elif anchor and target.suffix == ".md" and anchor not in anchors(target):
            yield f"{place(page, text, link.start())}: {target.name} has no heading #{anchor}"


def broken_mentions(file: Path) -> Iterator[str]:
    text = file.read_text(encoding="utf-8", errors="replace")
    for mention in re.finditer(r"(?<![\w/])docs/[\w/-]+\.md", text):
        if not (ROOT / mention[0]).exists():
            yield f"{place(file, text, mention.start())}: there is no file {mention[0]}"


def main() -> int:
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
    code = [file for folder in CODE_FOLDERS for file in (ROOT / folder).rglob("*") if file.suffix in CODE_SUFFIXES]
    problems = [problem for page in sorted(pages) for problem in broken_links(page)]
    problems += [problem for file in sorted(code) if file.is_file() for problem in broken_mentions(file)]
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
