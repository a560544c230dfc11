"""The flags of `%%hndl`, which a file repeats in its `# hndl:` header."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..errors import Edit, HNDLError, Span
from ..operator.checks import is_name
from ..text import did_you_mean, shorten
from ..values import COMPUTE_DTYPES, dtype_name
from .contract import split_shape
from .source import Source

USAGE = (
    "%%hndl [NAME] -i SHAPE [-o SHAPE] [--dtype D] [--device D] [--seed N]\n"
    "       [--registry VAR] [--use VAR ...] [--weights SOURCE] [--keep-weights] [--quiet]"
)
_VALUED = ("--input", "--output", "--dtype", "--device", "--seed", "--registry", "--use", "--weights")
_SWITCHES = ("--keep-weights", "--quiet")
_SHORT = {"-i": "--input", "-o": "--output"}
# -i or -o, which their value may touch; or a word after one or two hyphens, or after a dash that an editor put there.
_FLAG = re.compile(r"(?:(?<=\s)|^)(-[io](?=[\s=\[(\"'@A-Z]|$)|(?:--?|[–—])[^\W\d][\w-]*)=?")
_QUOTED_PATH = re.compile(r"--weights[\s=]+[rR]?(\"[^\"]*\"|'[^']*')")
_CROSSED = re.compile(r"B|[A-Z]\w*x[A-Z\d]\w*")
"""What is a shape though it could be a name: `Bx10` and `BxTx8`, but not `boxes`."""
_HEADER = re.compile(r"\s*(#\s*hndl\s*:|%%hndl\b)", re.IGNORECASE)

Lookup = Callable[[str], tuple[tuple[Any, ...], str | None]]
"""Gives the shape and dtype of the tensor variable in `@name`."""


@dataclass
class Flags:
    name: str | None = None
    inputs: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, Any] = field(default_factory=dict)
    input_dtypes: dict[str, str] = field(default_factory=dict)
    output_dtypes: dict[str, str] = field(default_factory=dict)
    dtype: str | None = None
    device: str | None = None
    seed: int | None = None
    registry: str | None = None
    use: list[str] = field(default_factory=list)
    keep_weights: bool = False
    quiet: bool = False
    span: Span | None = None
    weights: str | None = None
    """As it was written, since quotes say that it is no variable."""


def header_start(line: str) -> int | None:
    """Where the flags begin, if this is a line of flags."""
    match = _HEADER.match(line)
    return match.end() if match else None


def header_flags(source: Source) -> Flags:
    """The flags of a `# hndl:` line, or of a pasted `%%hndl` line, among the comments that open the source."""
    for number, line in enumerate(source.lines, 1):
        if (start := header_start(line)) is not None:
            return parse_flags(line, start, number)
        if line.strip() and not line.lstrip().startswith("#"):
            break
    return Flags()


def parse_flags(line: str, start: int = 0, number: int = 1, lookup: Lookup | None = None) -> Flags:
    """Read the flags in `line` from the offset `start`. A value runs up to the next flag, so it may hold spaces."""
    length = len(_with_path_hidden(line[start:]).partition("#")[0].rstrip())
    text = line[start : start + length]

    def span_of(begin: int, end: int) -> Span:
        """That of a part of `text`, without the spaces around it."""
        piece = text[begin:end]
        column = start + begin + len(piece) - len(piece.lstrip()) + 1
        return Span(number, column, number, column + len(piece.strip()), line)

    flags = Flags(span=span_of(0, len(text)))
    matches = list(_FLAG.finditer(_with_path_hidden(text)))
    ends = [match.start() for match in matches] + [len(text)]
    for match, end in zip([None, *matches], ends):  # the name comes before the first flag
        try:
            if match:
                _read(flags, _SHORT.get(match[1], match[1]), text[match.end() : end].strip(), lookup)
            else:
                flags.name = _model_name(text[:end].strip())
        except HNDLError as error:
            span = span_of(match.start() if match else 0, end)
            raise HNDLError.of([replace(error.diagnostics[0], span=span)]) from None
    return flags


def _with_path_hidden(text: str) -> str:
    """A text of the same length, in which a `#` or a dash in a quoted path starts no comment and no flag."""
    found = _QUOTED_PATH.search(text)
    if not found:
        return text
    return text[: found.start(1)] + "'" * len(found[1]) + text[found.end(1) :]


def _model_name(text: str) -> str | None:
    if text and not is_name(text):
        remedy = "a shape follows -i" if re.search(r"[,\d]", text) else "use one word of letters, digits and _"
        raise _refuse(f"{shorten(text)} cannot be the name of a variable", remedy)
    return text or None


class _Occurrence(NamedTuple):
    """One flag on a line, as offsets into it. `start` includes the space before the flag."""

    start: int
    value_start: int
    end: int


def _occurrences(span: Span, flag: str) -> Iterator[_Occurrence]:
    first = span.column - 1
    text = span.text[first : span.end_column - 1]
    matches = list(_FLAG.finditer(_with_path_hidden(text)))
    ends = [later.start() for later in matches[1:]] + [len(text)]
    for match, end in zip(matches, ends):
        if _SHORT.get(match[1], match[1]) == flag:
            start = len(span.text[: first + match.start()].rstrip())
            yield _Occurrence(start, first + match.end(), first + len(text[:end].rstrip()))


def flag_spans(flags: Flags, flag: str) -> list[Span]:
    """Each place where a flag stands, with its value and the space before it."""
    if not (span := flags.span):
        return []
    return [span._replace(column=found.start + 1, end_column=found.end + 1) for found in _occurrences(span, flag)]


def shape_edits(flags: Flags, flag: str, shapes: Mapping[str, Sequence[object]]) -> dict[str, Edit]:
    """Edits that give ports of `--input` or `--output` new shapes. One copied from a variable is left alone."""
    if not (span := flags.span):
        return {}
    edits = {}
    for found in _occurrences(span, flag):
        value = span.text[found.value_start : found.end]
        written, sizes, _ = _split_port(value)
        name = (written or ("x" if flag == "--input" else "out")).strip("\"'")
        if name in shapes and "@" not in sizes:
            first = found.value_start + value.index(sizes, value.find("=") + 1)
            place = span._replace(column=first + 1, end_column=first + len(sizes) + 1)
            edits[name] = Edit(place, _written(shapes[name]))
    return edits


def _split_port(value: str) -> tuple[str | None, str, str | None]:
    """The name, the sizes and the dtype in `[name=]sizes[:dtype]`."""
    name, equals, rest = value.partition("=")
    sizes, colon, dtype = (rest if equals else value).partition(":")
    return name.strip() if equals else None, sizes.strip(), dtype.strip() if colon else None


def port_flags(flag: str, shapes: Mapping[str, Any], dtypes: Mapping[str, str]) -> list[str]:
    """`-i` or `-o` for each port that there is something to say about."""
    default = "x" if flag == "-i" else "out"
    words = []
    for name, shape in shapes.items():
        alone = name == default and len(shapes) == 1
        sizes = _written(shape or [None]).replace(" ", "")
        dtype = f":{dtypes[name]}" if name in dtypes else ""
        if shape or dtype or not alone:
            label = "" if alone else f"{name}="
            words.append(f"{flag} {label}{sizes}{dtype}")
    return words


def _written(shape: Sequence[object]) -> str:
    return ",".join("?" if size is None else str(size) for size in shape)


def _refuse(message: str, remedy: str) -> HNDLError:
    return HNDLError("E_ARGUMENT", message, help=remedy)


def _read(flags: Flags, flag: str, value: str, lookup: Lookup | None) -> None:
    attribute = flag[2:].replace("-", "_")
    if flag not in (*_VALUED, *_SWITCHES):
        spelled = "--" + flag.lstrip("-–—")
        raise _refuse(f"there is no flag {shorten(flag)}", did_you_mean(spelled, (*_VALUED, *_SWITCHES), "flags"))
    elif flag in _SWITCHES:
        if value:
            raise _refuse(f"{flag} takes no value, but {shorten(value)} follows it", "the model's name comes first")
        setattr(flags, attribute, True)
    elif not value:
        raise _refuse(f"{flag} needs a value", "write one after it")
    elif flag == "--input":
        _port(flags.inputs, flags.input_dtypes, "x", value, lookup)
    elif flag == "--output":
        _port(flags.outputs, flags.output_dtypes, "out", value, lookup)
    elif flag == "--use":
        flags.use += [_word(flag, word) for word in re.split(r"[\s,]+", value) if word]
    elif getattr(flags, attribute) is not None:
        raise _refuse(f"{flag} is given twice", "keep one of them")
    elif flag == "--seed":
        if not re.fullmatch(r"[0-9]{1,19}", value):
            raise _refuse(f"--seed takes a whole number, not {shorten(value)}", "write --seed 0")
        flags.seed = int(value)
    elif flag == "--weights":
        flags.weights = _weights_source(value)
    elif flag == "--dtype":
        flags.dtype = dtype_name(_word(flag, value), COMPUTE_DTYPES, flag)
    else:
        setattr(flags, attribute, _word(flag, value))


def _word(flag: str, value: str) -> str:
    word = value.strip("\"'")
    if not re.fullmatch(r"[\w.:]+", word):
        raise _refuse(f"{flag} takes one word, not {shorten(value)}", "the model's name comes before the flags")
    return word


def _weights_source(value: str) -> str:
    if value.startswith(('r"', "r'", 'R"', "R'")):  # as a config writes a Windows path; a flag has no escapes anyway
        value = value[1:]
    is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "\"'"
    if value[0] in "“”‘’„":
        raise _refuse(f"{shorten(value)} has curly quotes", 'write straight ones, as in --weights "net.pt"')
    if not is_quoted and re.search(r"[(\[{$\"']", value):
        remedy = "assign it to a variable and name that, or put quotes around a path"
        raise _refuse(f"--weights takes a variable, a path or an hf:// name, not {shorten(value)}", remedy)
    return value


def _port(shapes: dict[str, Any], dtypes: dict[str, str], default: str, value: str, lookup: Lookup | None) -> None:
    name, text, dtype = _split_port(re.sub("[\"']", "", value))
    shape: Any = split_shape(text)
    if text.startswith("@"):
        if lookup is None:
            raise _refuse(f"{shorten(text)} names a variable, which only a cell can read", "write the shape out")
        shape, found = lookup(text[1:])
        dtype = dtype or (found if default == "x" else None)
    elif text in ("?", "None"):
        shape = None
    elif name is None and default == "out" and is_name(text) and not _CROSSED.fullmatch(text):  # -o logits
        name = text
        shape = None
    elif any(re.search(r"\w\s+\w", size) for size in shape):
        raise _refuse(f"{shorten(text)} is not a shape", "separate its sizes with commas; the model's name comes first")
    elif re.search("[{$]", text):
        raise _refuse(
            f"{shorten(text)} is not a shape: variables are not expanded here", "copy a tensor's shape with @name"
        )
    name = default if name is None else name
    if name in shapes:
        raise _refuse(f"{name} is given a shape twice", "name each port, as in -i words=B,20:int64 -i numbers=B,6")
    shapes[name] = None if shape is None else tuple(shape)
    if dtype is not None:
        dtypes[name] = dtype_name(dtype)
