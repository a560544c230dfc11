"""Numbers as the table writes them. What could not be measured is `?`."""

from __future__ import annotations


def exact(number: int | None) -> str:
    return "?" if number is None else f"{number:,}"


def rounded(number: int | None) -> str:
    """Three digits and a prefix: `25.6 M`."""
    return _scaled(number, 1000, ("", "k", "M", "G", "T", "P"))


def size(number: int | None) -> str:
    """A number of bytes: `97.5 MiB`."""
    return _scaled(number, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def duration(seconds: float | None) -> str:
    """`840 µs`, `12.5 ms`, `3.20 s` or `4 min 05 s`."""
    if seconds is not None and seconds >= 99.5:
        minutes, rest = divmod(round(seconds), 60)
        return f"{minutes:,} min {rest:02} s"
    return _scaled(None if seconds is None else round(seconds * 1e6), 1000, ("µs", "ms", "s"))


def _scaled(number: int | None, base: int, units: tuple[str, ...]) -> str:
    if number is None:
        return "?"
    value = float(number)
    step = 0
    while value >= 999.5 and step < len(units) - 1:
        value /= base
        step += 1
    if step == 0 or value >= 99.95:
        digits = f"{value:,.0f}"
    elif value >= 9.995:
        digits = f"{value:.1f}"
    else:
        digits = f"{value:.2f}"
    return f"{digits} {units[step]}".rstrip()


def share(part: int, whole: int) -> str:
    """A percentage that reads 0% or 100% only when it is exactly that."""
    if part == 0:
        return "0%"
    if part == whole:
        return "100%"
    percent = 100 * part / whole
    if percent < 0.01:
        return "<0.01%"
    if percent > 99:
        return ">99%"
    return f"{percent:.2g}%"


def training(parameters: int | None, trainable: int | None) -> str:
    """How much of a layer trains: `yes`, `frozen`, a share, or nothing if it has no parameters."""
    if not parameters or trainable is None:
        return ""
    if trainable == 0:
        return "frozen"
    if trainable == parameters:
        return "yes"
    return share(trainable, parameters)
