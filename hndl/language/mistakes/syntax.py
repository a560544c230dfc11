"""Explain a line that does not parse in terms of what its author probably did."""

from __future__ import annotations

import keyword
import re
import unicodedata

import lark

from ...text import shorten

_BLOCKS_FIRST = "operators need no import; to use the blocks of another file, write from blocks import name"
_KEYWORDS = {
    "class": "write a reusable part as a block: def name(h): ...",
    "lambda": "write a reusable part as a block: def name(h): ...",
    "while": "repeat with for _ in range(N):",
    "with": 'name a group of layers with a block: def part(h): ..., then part(name="enc")',
    **dict.fromkeys(("break", "continue"), "put the rest of the loop's body under an if"),
    "assert": "remove it: the shapes are checked for you",
}
_LOOKALIKES = {
    "−": "-",
    "–": "-",
    "—": "-",
    "×": "*",
    "÷": "/",
    "^": "**",
    "、": ",",
    "。": ".",
    "…": "...",
    "≠": "!=",
    "≤": "<=",
    "≥": ">=",
}
_CURLY = "“”„‟‘’‚‛«»″′`´"
_QUOTED = re.compile(f"[{_CURLY}\"']([^{_CURLY}\"'\n]*)[{_CURLY}\"']")
_FROM_C = {"&&": " and ", "||": " or "}
_CODE = re.compile(r"""#.*|"[^"]*"|'[^']*'|(\w+)""")


class Slip(Exception):
    """A syntax error at offsets within one logical line.

    `better` is text that might replace it, or replace `elsewhere` if that is given.
    """

    def __init__(
        self,
        message: str,
        start: int,
        end: int,
        remedy: str,
        better: str | None = None,
        *,
        elsewhere: tuple[int, int] | None = None,
        depends_on_shapes: bool = False,
    ) -> None:
        self.message = message
        self.start = start
        self.end = end
        self.remedy = remedy
        self.better = better
        self.replaced = elsewhere or (start, end)
        self.depends_on_shapes = depends_on_shapes


def bad_name(word: str, start: int) -> Slip:
    if keyword.iskeyword(word):
        remedy = _KEYWORDS.get(word, "a config holds calls, assignments, for, if, def and from ... import")
        return Slip(f"Python's {word} is not part of this language", start, start + len(word), remedy)
    index = next((i for i in range(len(word)) if not word[: i + 1].isidentifier()), 0)
    return _bad_character(word[index], start + index)


def bad_number(word: str, start: int) -> Slip:
    message = f"{shorten(word, 30)} is not a number"
    end = start + len(word)
    if re.fullmatch(r"[0-9]+([xX][0-9]+)+", word):
        better = f"({', '.join(re.split('[xX]', word))})"
        return Slip(message, start, end, f"write several sizes as a tuple: {better}", better)
    if re.fullmatch(r"0[0-9]{1,20}", word):
        return Slip(message, start, end, "drop the leading zero", str(int(word)))
    return Slip(message, start, end, "write numbers as in 64, 0.1 or 1e-5, and products with *, as in 4 * width")


def explain(error: lark.UnexpectedInput | Slip, text: str) -> Slip:
    if isinstance(error, Slip):
        return error
    at = error.pos_in_stream or 0
    for match in _CODE.finditer(text):
        if match[1] in _KEYWORDS and match.start() <= at:
            return bad_name(match[1], match.start())
    if re.match(r"import\b", text):
        return Slip("a config has no plain import", 0, len(text), f"remove the line: {_BLOCKS_FIRST}", "")
    if text[at : at + 2] in _FROM_C:
        better = _FROM_C[text[at : at + 2]]
        return Slip(f"{text[at : at + 2]} cannot be used here", at, at + 2, f"write {better.strip()} instead", better)
    if text.startswith(("%", "!")):
        remedy = "%%hndl must be a cell's first line; put other commands in a cell of their own"
        return Slip("a notebook command cannot stand inside a config", 0, len(text), remedy)
    if text.startswith((">>>", "...", "```")):
        return Slip(f"{text[:3]} was pasted along with the config", 0, 3, "remove it")
    if isinstance(error, lark.UnexpectedToken):
        return _bad_token(error, text)
    if text[at] not in _CURLY + "\"'":
        return _bad_character(text[at], at)
    if quoted := _QUOTED.match(text, at):
        better = f'"{quoted[1]}"'
        return Slip("these are not plain quotes", at, quoted.end(), f"use straight quotes: {better}", better)
    return Slip("this quote is never closed", at, len(text), "end the string on the same line, with a plain quote")


def _bad_character(character: str, at: int) -> Slip:
    if character == "\ufffd":
        return Slip("this text is not valid UTF-8", at, at + 1, "save the file as UTF-8")
    described = character if character.isascii() and character.isprintable() else _describe(character)
    better = _LOOKALIKES.get(character, unicodedata.normalize("NFKC", character))
    if better != character and better.isascii() and not better.isdigit():
        return Slip(f"{described} cannot be used here", at, at + 1, f"write {better} instead", better)
    remedies = {
        "?": "leave a size out to have it inferred",
        "|": "put each layer on its own line; it takes the previous one's output",
        "!": "write not",
        "~": "for the opposite of a mask, write 1 - cast(mask)",
        "&": "write and between conditions, or * between masks",
    }
    return Slip(
        f"{described} cannot be used here", at, at + 1, remedies.get(character, "remove it, or put it in a # comment")
    )


def _describe(character: str) -> str:
    return f"the character U+{ord(character):04X} ({unicodedata.name(character, 'a control code').lower()})"


def _bad_token(error: lark.UnexpectedToken, text: str) -> Slip:
    token = error.token
    expected = error.expected
    start = token.start_pos or 0
    end = token.end_pos or 0
    kind = token.type
    header = re.match(r"(for|def|if|elif|else)\b", text)
    if kind == "$END":
        if header and "COLON" in expected:
            return Slip(f"a line that starts with {header[1]} ends with a colon", end, end, "add the colon", ":")
        if "ELSE" in expected:
            return Slip("this if has no else", start, end, "write a if condition else b, or an if statement")
        return Slip("the line ends too early", start, end, "finish it, or continue it on the next line inside brackets")

    word = shorten(str(token), 30)
    before = text[:start].rstrip()
    opened = sum(map(before.count, "([{"))
    closed = sum(map(before.count, ")]}"))
    inside = opened > closed
    if word in ")]}":
        if not inside:
            return Slip(f"this {word} closes nothing", start, end, "remove it", "")
        if before.endswith("="):
            return Slip("a value is missing after =", start, end, "write a value, or leave the argument out")
        return Slip(f"{word} cannot stand here", start, end, "check that each bracket is closed by its own kind")
    if start == 0 and word in ("//", "/"):
        return Slip("a comment starts with #", start, end, "write # instead", "#")
    if kind == "STRING" and re.search(r"\b[fF]$", text[:start]):
        return Slip("f-strings are not supported", start - 1, end, 'in a loop, name="fc" already gives fc0, fc1, ...')
    if word == "=" and re.match(r"(el)?if\b", text):
        return Slip("= assigns, and does not compare", start, end, "write ==", "==")
    if kind == "IF" and before == "else":
        return Slip("else if is one word", 0, end, "write elif", "elif")
    if word == ":" and inside and header:
        return Slip("a colon cannot stand here", start, end, "leave type annotations out")
    if word == ":" and inside:
        return Slip(
            "a colon cannot stand here", start, end, "write a keyword argument with =, as in kernel_size=3", "="
        )
    if word == "**":
        return Slip("unpacking with ** is not supported", start, end, "write the arguments out")
    if kind == "FOR":
        return Slip("a loop starts on a line of its own", start, end, "write for _ in range(N): and indent the body")
    if kind in ("NAME", "NUMBER", "STRING"):
        gap = len(before)
        if inside:
            return Slip(f"a comma is missing before {word}", gap, gap, "separate arguments with commas", ",")
        if before.endswith(")"):
            return Slip("two statements run together", gap, gap, "separate them with ; or a new line", ";")
        if re.fullmatch(r"[^\W\d]\w*", before) and not header:
            return Slip(
                f"{word} cannot follow {shorten(before, 30)}", start, end, "a layer is a call, as in linear(64)"
            )
    return Slip(f"{word} cannot stand here", start, end, "a line is a call or an assignment, as in h = linear(64)")
