"""The style sheets, which all come to apply to the same page."""

import re
from pathlib import Path

from hndl.render.colours import COLOURS

ROOT = Path(__file__).parents[2]
WIDGETS = ROOT / "hndl/notebook/widgets"
OWNERS = {
    **{name: [WIDGETS / name / "widget.css"] for name in ("browse", "explore", "probe")},
    "output": [ROOT / "hndl/render/style.css", *(ROOT / "extension/style").rglob("*.css")],
}


def selectors(path):
    text = re.sub(r"/\*.*?\*/", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)
    return [one.strip() for rule in re.findall(r"([^{};]+)\{", text) for one in re.split(r",(?![^(]*\))", rule)]


def classes(text):
    return set(re.findall(r"\.(hndl[\w-]*)", text))


def test_exported_figures_have_the_colours_of_the_style_sheet():
    sheet = (ROOT / "hndl/render/style.css").read_text(encoding="utf-8")
    assert dict(re.findall(r"\.hndl-(\w+) \{ --c: (#\w{6})", sheet)) == COLOURS


def test_a_widgets_rules_reach_no_other_widget_and_no_output():
    styled = {name: classes(" ".join(s for path in paths for s in selectors(path))) for name, paths in OWNERS.items()}
    leaking = []
    for name in ("browse", "explore", "probe"):
        foreign = set().union(*(found for owner, found in styled.items() if owner != name))
        leaking += [s for s in selectors(WIDGETS / name / "widget.css") if classes(s) and classes(s) <= foreign]
    assert leaking == []
