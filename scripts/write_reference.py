#!/usr/bin/env python3
"""Writes docs/reference from the public declarations of the headers and their /// comments.

A declaration is public if it is outside every `detail` namespace, whichever folder its header is in. This is no C++
parser: it knows the forms that the headers use, and stops with an error at any other.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HEADERS = ROOT / "include/slimgrad"
FOLDER = ROOT / "docs/reference"
WIDTH = 110


@dataclass(frozen=True)
class Page:
    name: str
    title: str
    include: str
    headers: str  # Starts of paths, in the page's order. A header goes to the page with the longest that fits it.


CORE = "`<slimgrad/slimgrad.hpp>`"
PAGES = [
    Page("tensors", "Tensors and parameters", f"{CORE}, and `<slimgrad/dlpack.hpp>` for DLPack",
         "tensor/tensor tensor/ dlpack detail/core/shape detail/core/ detail/graph/"),
    Page("elementwise", "Element-wise functions", CORE, "expr/"),
    Page("ops", "Ops", CORE, "ops/"),
    Page("modules", "Modules and layers", CORE,
         "nn/ tensor/module tensor/copy_weights tensor/transfer tensor/quantize detail/exec/quantize tensor/offload"),
    Page("training", "Training", CORE, "train/ policy/ optim/ grad/"),
    Page("runtime", "Memory, devices and errors", CORE,
         "tensor/memory detail/storage/ train/memory_profile detail/profile/ detail/platform/ detail/backend/ "
         "detail/core/errors"),
    Page("extending", "Your own functions, ops, rules and policies", CORE,
         "expr/expression detail/backend/lane ops/custom optim/rule detail/exec/rule_state policy/save_policy "
         "detail/plan/ policy/update_policy"),
    Page("io", "Saving and loading", "`<slimgrad/io.hpp>`", "io.hpp detail/io/"),
    Page("distributed", "Distributed training", "`<slimgrad/mpi.hpp>` or `<slimgrad/nccl.hpp>`",
         "mpi nccl policy/data_parallel train/parallel_step"),
    Page("language-models", "Language models", "`<slimgrad/lm.hpp>`",
         "lm/model lm/detail/ lm/save lm/finetune lm/evaluate lm/generate lm/"),
]

# How the reference spells what the headers take from `detail`. docs/api.md explains the names on the right.
SPELLINGS = [
    (r"template <detail::OnDemand Demand = detail::OnDemand\{\}> ", ""),
    (r"class A, class B> requires detail::(?:Terms|DiffersInType)<[^>]*>", "TensorOrNumber A, TensorOrNumber B>"),
    (r" requires ?\((?:!detail::DiffersInType<[^>]*>|sizeof\.\.\.\(Rules\) == 1)\)", ""),
    (r" requires ?\(!std::(?:is_const_v|same_as)<[^)]*\)", ""),
    (r"std::invocable<const detail::TensorFor<Xs>&\.\.\.>", "Function"),
    (r"std::convertible_to<detail::VariableFor<\w+>>|detail::VariableFor<\w+>", "TensorOrParameter"),
    (r"class Save = save::Keep, class Update = update::Accumulate",
     "SavePolicy Save = save::Keep, UpdatePolicy Update = update::Accumulate"),
    (r"detail::TensorFor<(?:[^<>]|<[^<>]*>)*>", "Tensor<T, D>"),
    (r"detail::ScalarOf<\w+>", "T"),
    (r"detail::DeviceOf<\w+>", "D"),
    (r"detail::ComputedOf<\w+>|(?:detail::)?\bComputed<T>", "Computed<T>"),
    (r"detail::Bound<T>", "Number"),
    (r"detail::TensorOf<T, D>", "TensorLike"),
    (r"detail::Term\b", "TensorOrNumber"),
    (r"detail::Objective", "Loss"),
    (r"detail::Keepable", "TensorOrVector"),
    (r"detail::Keeping<T, D>", "Loss"),
    (r"detail::Group<\w+>", "Group"),
    (r"detail::HeldRule", "Rule"),
    (r"detail::HeldPolicy", "UpdatePolicy"),
    (r"detail::ErasesItself", "DataParallel"),
    (r"detail::RankGroup|detail::Communicator<D>", "Communicator"),
    (r"detail::OwningView<T>|detail::ParameterImpls|detail::ParameterImpl\b|detail::(?:Field)?Visitor auto", "auto"),
    (r"detail::io::Renames", "std::vector<std::pair<std::string, std::string>>"),
    (r"detail::io::Patterns", "std::vector<std::string>"),
    (r"detail::io::ScalarOrArray<(.*)>", r"std::variant<\1 /* and a std::vector of each */>"),
    (r"detail::(Axes|Callback|ManagedTensor|Number|NumberRange|Profiles)\b", r"\1"),
]

# A public member whose signature has one of these is for the library's own use, and is left out.
INTERNAL = re.compile(r"detail::(Layout|Loaded|TokenizerFiles|UpdateIntent)\b")

# The macros that are called in a public namespace, and what each declares for users.
MACROS = {
    r"SLIMGRAD_(GPU_)?ENTRY\w*|SLIMGRAD_BUILT_IN_RULE": [],
    r"SLIMGRAD_JOINS_OF": [
        "Tensor<T, D> concat(std::initializer_list<TensorLike> tensors, Index axis);",
        "Tensor<T, D> stack(std::initializer_list<TensorLike> tensors, Index axis);",
    ],
}

NOT_CODE = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | ^[ ]*\#(?:\\\n|[^\n])* | R"(\w*)\(.*?\)\1" | "(?:\\.|[^"\\])*" | (?<!\w)'(?:\\.|[^'\\])+'""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
BRACKET = re.compile(r"[(){}\[\]]")
OPERATOR = r"operator(?:\(\)|\[\]|[^\w\s(]+| \w+)"
CONSTRAINT = r"(?:\( *\)|[\w:]+< *>)"
REQUIRES = re.compile(rf"^requires ?{CONSTRAINT}(?: (?:&&|\|\|) {CONSTRAINT})* ")
SHAPES = re.compile(r"\w+(, \w+)*: [^.]*\[|-> ")


class Unreadable(Exception):
    """A declaration that this script does not understand."""


@dataclass
class Declaration:
    kind: str  # function, class, enum, concept, alias or variable
    name: str
    signature: str
    comment: list[str] = field(default_factory=list)
    members: list["Declaration"] = field(default_factory=list)


def blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


def outermost(text: str) -> str:
    """The text with spaces in place of all that is inside brackets of any kind."""
    text = re.sub(OPERATOR, lambda name: "operator".ljust(len(name[0]), "_"), text)
    kept: list[str] = []
    opened: list[str] = []
    for character in text:
        if opened and character == opened[-1]:
            opened.pop()
        kept.append(" " if opened else character)
        # Within other brackets, < and > may be comparisons.
        if character in "([{" or (character == "<" and opened[-1:] in ([], [">"])):
            opened.append(")]}>"["([{<".index(character)])
    return "".join(kept)


def split_list(text: str) -> list[str]:
    commas = [-1, *(comma.start() for comma in re.finditer(",", outermost(text))), len(text)]
    return [text[start + 1 : end].strip() for start, end in zip(commas, commas[1:])]


def split_template(signature: str) -> tuple[list[str], str]:
    """The template's parameters, if there are any, and the rest of the signature."""
    head = re.match(r"template <( *)> ", outermost(signature))
    return (split_list(signature[head.start(1) : head.end(1)]), signature[head.end() :]) if head else ([], signature)


def for_users(signature: str) -> str:
    """Spells a signature without `detail`, and writes `template <Module M> f(M m)` as `f(Module m)`."""
    for pattern, spelling in SPELLINGS:
        signature = re.sub(pattern, spelling, signature)
    if unknown := re.search(r"detail::[\w:]+", signature):
        raise Unreadable(f"add {unknown[0]} to SPELLINGS or INTERNAL")
    parameters, rest = split_template(signature)
    if "(" not in outermost(rest):
        return signature
    kept = []
    for parameter in parameters:
        deduced = re.fullmatch(r"(?!Real|Element|Device)([A-Z]\w+|std::integral)(?:\.\.\.)? (\w+)", parameter)
        if deduced and len(re.findall(rf"\b{deduced[2]}\b", signature)) <= 2:
            rest = re.sub(rf"\b{deduced[2]}\b", deduced[1], rest)
        else:
            kept.append(parameter)
    return f"template <{', '.join(kept)}> {rest}" if kept else rest


class Header:
    def __init__(self, path: Path) -> None:
        self.path = path.relative_to(HEADERS).as_posix()
        self.text = path.read_text(encoding="utf-8")
        # Both keep the text's offsets. `code` has no comments or directives, and `bare` no literals either.
        self.code = NOT_CODE.sub(lambda part: part[0] if part[0][0] in "R\"'" else blank(part[0]), self.text)
        self.bare = NOT_CODE.sub(lambda part: blank(part[0]), self.text)

    def after_brackets(self, start: int) -> int:
        depth = 0
        for bracket in BRACKET.finditer(self.bare, start):
            depth += 1 if bracket[0] in "({[" else -1
            if depth == 0:
                return bracket.end()
        raise Unreadable("its brackets do not match")

    def extent(self, start: int) -> tuple[int, int]:
        """Where a declaration's last braces open, or else where its semicolon is; and where it ends."""
        at = start
        while mark := re.compile(r"[;({]").search(self.bare, at):
            if mark[0] == ";":
                return mark.start(), mark.end()
            at = self.after_brackets(mark.start())
            if mark[0] == "{" and not re.compile(r"\s*[,{.&|>]").match(self.bare, at):
                return mark.start(), at + self.bare.startswith(";", at)
        raise Unreadable("it has no end")

    def comment(self, start: int, end: int) -> list[str]:
        """The /// lines above a declaration, and the ///< lines after it."""
        above: list[str] = []
        *earlier, indent = self.text[:start].split("\n")
        for line in reversed(earlier):
            if indent.strip() or not re.match(r" *//(?!/<)", line):
                break
            above[:0] = re.findall(r"^ */// ?(.*)", line)
        after = re.compile(r"(?: *///<.*\n)*").match(self.text, end)
        return above + re.findall(r"///< ?(.*)", after[0] if after else "")

    def one_line(self, start: int, end: int) -> str:
        """Some code without its line breaks, attributes and the words that mean nothing to a caller."""
        text = re.sub(r"\[\[.*?\]\]|\bSLIMGRAD_[A-Z_]+\b(?!\()|\binline\b", "", self.code[start:end])
        text = re.sub(r"(\(|\w<) | (?=[),])", r"\1", " ".join(text.split()))
        return text.replace("slimgrad::", "sg::")


class Library:
    def __init__(self) -> None:
        self.headers = [Header(path) for path in sorted(HEADERS.rglob("*.hpp"))]

    def scope(self, header: Header, at: int, end: int, prefix: str = "", visible: bool = True) -> Iterator[Declaration]:
        """The public declarations of a file, a namespace or a class."""
        while (first := re.compile(r"\S").search(header.bare, at, end)) is not None:
            start = first.start()
            try:
                if label := re.compile(r"(public|protected|private):").match(header.bare, start):
                    visible, at = label[1] == "public", label.end()
                elif space := re.compile(r"(?:inline )?namespace ([\w: ]+) \{").match(header.bare, start):
                    at = header.after_brackets(space.end() - 1)
                    names = [] if space[0].startswith("inline") else space[1].split("::")
                    if "detail" not in names:
                        inner = "".join(f"{name}::" for name in names if not re.match("slimgrad$|inline ", name))
                        yield from self.scope(header, space.end(), at - 1, prefix + inner)
                elif call := re.compile(r"(SLIMGRAD_\w+)\(").match(header.bare, start):
                    at = header.after_brackets(call.end() - 1)
                    at += header.bare.startswith(";", at)
                    yield from declared_by_macro(call[1], prefix)
                else:
                    body, at = header.extent(start)
                    for found in self.declaration(header, start, body, at) if visible else []:
                        found.name = prefix + found.name
                        yield found
            except Unreadable as error:
                line = header.text.count("\n", 0, start) + 1
                sys.exit(f"include/slimgrad/{header.path}:{line}: cannot put this declaration in the reference: {error}")

    def declaration(self, header: Header, start: int, body: int, end: int) -> list[Declaration]:
        """One declaration, or none if it adds no name for users."""
        head, comment = header.one_line(start, body), header.comment(start, end)
        has_body = header.bare[body] == "{"
        rest = split_template(head)[1]
        outline = REQUIRES.sub("", outermost(rest))

        if not has_body and re.match(r"static_assert|friend [\w: ]+$|(class|struct) \w+$", outline):
            return []  # An assertion, a friend class or a forward declaration.
        if re.match(r"using [\w:]*?(\w+)::\1$|(class|struct) (std|detail)::", outline):
            return []  # Inherited constructors, or a specialisation of another namespace's class.
        if named := re.match(r"concept (\w+)", outline):
            definition = header.one_line(start, end)
            # A definition that is not a plain list of types says less than the comment does.
            short = head[: head.index(" =")] + ";" if re.search("requires|detail::", definition) else definition
            return [Declaration("concept", named[1], short, comment)]
        if named := re.match(r"enum class (\w+)", outline):
            values = [
                Declaration("variable", value[0], f"{value[0]},", header.comment(value.start(), value.end() + 1))
                for value in re.compile(r"\w[^,}]*(?<!\s)").finditer(header.bare, body, end)
            ]
            return [Declaration("enum", named[1], named[0], comment, values)]
        if named := re.match(r"(class|struct) (\w+)", outline):
            members = list(self.scope(header, body + 1, end - 2, visible=named[1] == "struct"))
            if base := re.search(r" : (?:public )?detail::(\w+)<.*>$", head):
                head = head[: base.start()]
                members += self.members_of(base[1], {"Derived": named[2]})
            return [Declaration("class", named[2], for_users(head), comment, members)]
        if named := re.fullmatch(r"using (\w+) = detail::AdamRule<(\w+)>", rest):
            members = self.members_of("AdamRule", {"Decoupled": named[2]})
            return [Declaration("class", named[1], f"struct {named[1]}", comment, members)]
        if named := re.match(r"using (\w+) =", outline):
            return [Declaration("alias", named[1], for_users(head) + ";", comment)]
        if INTERNAL.search(head) or re.match(r"friend (const )?detail::", rest):
            return []
        if named := re.match(r"[^=(]*?([\w:~]+)\( *\)", outline):
            if "::" in named[1] or re.match(r"\w+\( *\) ->", outline):
                return []  # A member that is defined outside its class, or a deduction guide.
            if named[1] == "requires" or not (has_body or head.endswith((")", "const", "default", "delete", "noexcept"))):
                raise Unreadable("it is not a function of a known form")
            initializers = re.search(r" : ", outermost(head))
            signature = head[: initializers.start()] if initializers else head
            operator = re.search(OPERATOR, signature)
            return [Declaration("function", operator[0] if operator else named[1], for_users(signature) + ";", comment)]
        named = re.fullmatch(r"(?!(?:enum|union|using|typedef) )[\w:<> ,*&]+ (\w+)( = .*)?", outline)
        if named and header.bare[end - 1] == ";":
            return [Declaration("variable", named[1], for_users(header.one_line(start, end)), comment)]
        raise Unreadable("it is of no known form")

    def members_of(self, name: str, arguments: dict[str, str]) -> list[Declaration]:
        """The public members of a class in `detail` that a public class derives from or stands for."""
        for header in self.headers:
            if found := re.search(rf"(?m)^(class|struct) {name}\b[^;{{]*\{{", header.bare):
                end = header.after_brackets(found.end() - 1) - 1
                members = list(self.scope(header, found.end(), end, visible=found[1] == "struct"))
                for member in members:
                    for parameter, argument in arguments.items():
                        member.signature = re.sub(rf"\b{parameter}\b", argument, member.signature)
                    member.signature = re.sub(r"true \? (.*) : .*;|false \? .* : (.*);", r"\1\2;", member.signature)
                return members
        raise Unreadable(f"no header defines detail::{name}")


def declared_by_macro(macro: str, prefix: str) -> list[Declaration]:
    for pattern, signatures in MACROS.items():
        if re.fullmatch(pattern, macro):
            return [Declaration("function", prefix + re.findall(r"(\w+)\(", text)[0], text) for text in signatures]
    raise Unreadable(f"add {macro} to MACROS")


def wrapped(signature: str) -> list[str]:
    """A signature with its template's parameters on a line of their own, and broken after commas where it is long."""
    parameters, rest = split_template(signature)
    lines = [f"template <{', '.join(parameters)}>"] if parameters else []
    if clause := REQUIRES.match(outermost(rest)):
        lines.append("  " + rest[: clause.end() - 1])
        rest = rest[clause.end() :]
    arguments = re.search(r"\(( +)\)|<( +)>;", outermost(rest))
    if len(rest) <= WIDTH or not arguments:
        return [*lines, rest]
    start, end = arguments.start() + 1, arguments.start() + 1 + len(arguments[1] or arguments[2])
    lines.append(rest[:start])
    for number, argument in enumerate(split_list(rest[start:end])):
        if number == 0 or len(lines[-1]) + len(argument) + 3 > WIDTH:
            lines.append("   ")
        lines[-1] += f" {argument},"
    lines[-1] = lines[-1][:-1] + rest[end:]
    return lines


def code_of(declaration: Declaration) -> list[str]:
    lines = wrapped(declaration.signature)
    if declaration.kind not in ("class", "enum"):
        return lines
    if not declaration.members:
        return [*lines[:-1], lines[-1] + " {};"]
    lines[-1] += " {"
    if lines[-1].startswith("class "):
        lines.append(" public:")
    for member in declaration.members:
        code = code_of(member)
        if member.kind == "variable" and len(member.comment) == 1 and len(code[0] + member.comment[0]) < WIDTH:
            lines.append(f"  {code[0]}  // {member.comment[0]}")
            continue
        if (member.comment or len(code) > 1) and not lines[-1].endswith(("{", ":")) and lines[-1]:
            lines.append("")
        lines += [f"  // {line}" for line in member.comment] + [f"  {line}".rstrip() for line in code]
        if member.comment or len(code) > 1:
            lines.append("")
    return [*(lines if lines[-1] else lines[:-1]), "};"]


def escaped(text: str) -> str:
    """A comment as Markdown, in which only its backquotes are markup."""
    return re.sub(r"(`[^`]*`)|[*<\[|\\]", lambda part: part[1] or "\\" + part[0], text)


def section(name: str, overloads: list[Declaration]) -> str:
    blocks: list[tuple[list[str], list[str]]] = []
    for declaration in overloads:
        comment = declaration.comment
        shapes = next((number for number, line in enumerate(comment) if SHAPES.match(line)), len(comment))
        if shapes or not blocks:
            blocks.append((comment[:shapes], []))
        blocks[-1][1].extend([*code_of(declaration), *(f"// {line}" for line in comment[shapes:])])
    parts = [f"## `{name}`"]
    for prose, code in blocks:
        parts += [escaped("\n".join(prose)), "\n".join(["```c++", *code, "```"])]
    return "\n\n".join(part for part in parts if part)


def page_text(page: Page, declarations: list[Declaration]) -> str:
    by_name: dict[str, list[Declaration]] = {}
    for declaration in declarations:
        overloads = by_name.setdefault("operators" if "operator" in declaration.name else declaration.name, [])
        if declaration not in overloads:
            overloads.append(declaration)
    links: dict[str, str] = {}
    slugs: list[str] = []
    for name in [page.title, *by_name]:
        slug = re.sub(r"[^\w -]", "", name.lower()).replace(" ", "-")
        links[name] = f"[`{name}`](#{slug}-{slugs.count(slug)})" if slug in slugs else f"[`{name}`](#{slug})"
        slugs.append(slug)
    parts = [
        "<!-- scripts/write_reference.py writes this page from the headers. Edit their comments, and run it. -->",
        f"# {page.title}",
        f"Include {page.include}. [The API's conventions](../api.md) say how to read these signatures.",
        ", ".join(links[name] for name in sorted(by_name, key=str.lower)),
        *(section(name, overloads) for name, overloads in by_name.items()),
    ]
    return "\n\n".join(parts) + "\n"


def reference() -> dict[Path, str]:
    """The text of each page."""
    library = Library()
    starts = [(start, page) for page in PAGES for start in page.headers.split()]
    found: dict[tuple[str, Page], list[Declaration]] = {start: [] for start in starts}
    for header in library.headers:
        if declarations := list(library.scope(header, 0, len(header.text))):
            fitting = [start for start in starts if header.path.startswith(start[0])]
            if not fitting:
                sys.exit(f"include/slimgrad/{header.path} declares {declarations[0].name}, so add it to PAGES")
            found[max(fitting, key=lambda start: len(start[0]))] += declarations
    return {
        FOLDER / f"{page.name}.md": page_text(page, [each for key in starts if key[1] == page for each in found[key]])
        for page in PAGES
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a page is out of date")
    check = parser.parse_args().check
    pages = reference()
    present = {path: path.read_text(encoding="utf-8") for path in FOLDER.glob("*.md")}
    stale = sorted(path for path in {*pages, *present} if pages.get(path) != present.get(path))
    for path in stale:
        if check:
            print(f"{path.relative_to(ROOT)} is out of date; run scripts/write_reference.py", file=sys.stderr)
        elif path in pages:
            FOLDER.mkdir(exist_ok=True)
            path.write_text(pages[path], encoding="utf-8", newline="\n")
        else:
            path.unlink()
    return 1 if check and stale else 0


if __name__ == "__main__":
    sys.exit(main())
