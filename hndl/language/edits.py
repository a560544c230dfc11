"""Turn a change to a call into edits of the source. Nothing here checks that the result resolves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..errors import Edit, Span
from ..graph import Site, Written
from ..values import literal
from .source import Source


def _start(span: Span) -> Span:
    return span._replace(end_line=span.line, end_column=span.column)


def _end(span: Span) -> Span:
    return span._replace(line=span.end_line, column=span.end_column)


def _before_closer(site: Site) -> Span:
    return _end(site.call._replace(end_column=site.call.end_column - 1))


def set_arguments(
    source: Source, site: Site, changes: Mapping[str, object], ports: Mapping[str, object], rest: str | None = None
) -> tuple[Edit, ...]:
    """Set arguments, or remove those mapped to `None`. `rest` is the one that collects values by position."""
    parts = site.parts
    if rest and list(changes) == [rest] and rest in parts and not parts[rest].keyword:
        values = changes[rest]
        if isinstance(values, tuple | list) and values:
            return (Edit(parts[rest].value, ", ".join(map(literal, values))),)
    if all(value is not None for value in changes.values()):
        edits = [Edit(parts[name].value, literal(value)) for name, value in changes.items() if name in parts]
        if added := ", ".join(f"{name}={literal(value)}" for name, value in changes.items() if name not in parts):
            last = max((part.value for part in parts.values()), default=None)
            edits.append(Edit(_end(last), f", {added}") if last else Edit(_before_closer(site), added))
        return tuple(edits)

    # Positional arguments after a removed one would shift, so they get their keywords.
    words = []
    shifted = False
    for name, part in sorted(parts.items(), key=lambda item: item[1].value):
        text = literal(changes[name]) if name in changes else source.covered(part.value)
        if name in changes and changes[name] is None:
            shifted = True
        else:
            words.append(f"{name}={text}" if part.keyword or (shifted and name not in ports) else text)
    words += [f"{name}={literal(value)}" for name, value in changes.items() if name not in parts and value is not None]
    return (Edit(site.call, f"{source.covered(site.name)}({', '.join(words)})"),)


def drop_keyword(site: Site, places: Sequence[Written], name: str) -> tuple[Edit, ...]:
    """Remove one keyword argument, and leave the others as they are written, right or wrong. `places` has them all."""
    part = site.parts[name]
    start = part.keyword or part.value
    if later := places[places.index(part) + 1 :]:
        end = later[0].keyword or later[0].value
    else:
        end = _before_closer(site)
        before = start.text[: start.column - 1].rstrip()
        if before.endswith(","):
            start = start._replace(column=len(before))
    return (Edit(start._replace(end_line=end.line, end_column=end.column), ""),)


def insert_before(source: Source, site: Site, port: str, call: str) -> tuple[Edit, ...]:
    """Send the tensor that reaches `port` through `call` first."""
    if port in site.parts:
        value = site.parts[port].value
        name, _, rest = call.partition("(")
        return (Edit(value, f"{name}({source.covered(value)}{'' if rest == ')' else ', '}{rest}"),)
    if site.statement:
        indent = site.statement.text[: site.statement.column - 1]
        return (Edit(_start(site.statement), f"{call}; " if indent.strip() else f"{call}\n{indent}"),)
    first = min((part.keyword or part.value for part in site.parts.values()), default=None)
    return (Edit(_start(first), f"{call}, ") if first else Edit(_before_closer(site), call),)


def append_call(site: Site, call: str) -> tuple[Edit, ...]:
    """Send a call's result through `call`, which takes no arguments."""
    if site.statement and site.statement == site.call:
        return (Edit(_end(site.call), f"; {call}()"),)
    return Edit(_start(site.call), f"{call}("), Edit(_end(site.call), ")")
