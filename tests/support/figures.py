"""Read a figure as a person does, from nothing but its shapes and texts."""

import functools
import itertools
import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
from PIL import ImageFont

SVG = "{http://www.w3.org/2000/svg}"
FONTS = Path(matplotlib.get_data_path()) / "fonts/ttf"


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter(f"{SVG}text")]


@dataclass(eq=False)
class Shape:
    """A box, a frame or a label."""

    rect: tuple
    lines: list = field(default_factory=list)
    count: int = 1
    is_stacked: bool = False
    paint: dict = field(default_factory=dict)
    arrows: list = field(default_factory=list)
    """For each that points at it: the box that it comes from, and the points that it passes."""

    @property
    def text(self):
        return " ".join(self.lines)

    def distance(self, point):
        left, top, right, bottom = self.rect
        return math.hypot(max(left - point[0], 0, point[0] - right), max(top - point[1], 0, point[1] - bottom))

    def holds(self, other):
        return self.distance(other.rect[:2]) == self.distance(other.rect[2:]) == 0

    @property
    def centre(self):
        left, top, right, bottom = self.rect
        return (left + right) / 2, (top + bottom) / 2


def overlap(first, second):
    return first[0] < second[2] and second[0] < first[2] and first[1] < second[3] and second[1] < first[3]


def span(start, end):
    return min(start[0], end[0]), min(start[1], end[1]), max(start[0], end[0]), max(start[1], end[1])


class Figure:
    def __init__(self, svg):
        root = ElementTree.fromstring(svg)
        self.size = int(root.get("width")), int(root.get("height"))
        groups = {group.get("id"): group for group in root.iter(f"{SVG}g")}
        self.boxes = [_box(group) for group in groups["boxes"]]
        self.frames = [Shape(_rect(element)) for element in groups["frames"].iter(f"{SVG}rect")]
        self.has_cut_frames = groups["frames"].find(f"{SVG}path") is not None
        self.labels = [_label(element) for element in groups["labels"]]
        tips = [_points(element.get("d"))[0] for element in groups["arrowheads"].iter(f"{SVG}path")]
        self.wires = [_corners(element.get("d")) for element in groups["wires"]]
        self._before = {wire[-1]: wire for wire in self.wires}
        for tip in tips:
            wire = min(self.wires, key=lambda wire: math.dist(wire[-1], tip))
            points = [*self.path_to(wire)[:-1], tip]
            if target := self._box_at(tip):  # an inset's own arrows start and end in the open
                target.arrows.append((self._box_at(points[0]), points))
        self._read_counts()

    def path_to(self, wire):
        before = self._before.get(wire[0])
        return [*self.path_to(before), *wire[1:]] if before else list(wire)

    def _box_at(self, point):
        return next((box for box in self.boxes if box.distance(point) == 0), None)

    def _read_counts(self):
        counts = [label for label in self.labels if re.fullmatch(r"× [\d,]+", label.text)]
        for box in (box for box in self.boxes if box.is_stacked):
            label = min(counts, key=lambda label: box.distance(label.centre))
            counts.remove(label)
            box.count = int(label.text[2:].replace(",", ""))
        for label in counts:
            around = [frame for frame in self.frames if frame.holds(label)]
            around[-1].count = int(label.text[2:].replace(",", ""))

    def box(self, start):
        (found,) = [box for box in self.boxes if box.text.startswith(start)]
        return found

    def times(self, box):
        """How often a box runs."""
        return box.count * math.prod(frame.count for frame in self.frames if frame.holds(box))

    def faults(self):
        """What covers something else, or lies off the page."""
        page = Shape((0, 0, *self.size))
        shapes = [*self.boxes, *self.labels]
        faults = [f"{shape.text} is off the page" for shape in shapes if not page.holds(shape)]
        for first, second in itertools.combinations(shapes, 2):
            if overlap(first.rect, second.rect):
                faults.append(f"{first.text} covers {second.text}")
        for frame, box in itertools.product(self.frames, self.boxes):
            if overlap(frame.rect, box.rect) and not frame.holds(box):
                faults.append(f"{box.text} sticks out of a frame")
        lines = [(self.path_to(wire)[0], span(*pair)) for wire in self.wires for pair in itertools.pairwise(wire)]
        for (_, line), shape in itertools.product(lines, shapes):
            if overlap(line, shape.rect):
                faults.append(f"a wire runs through {shape.text} at {line}")
        for (source, line), (other_source, other) in itertools.combinations(lines, 2):
            is_parallel = (line[0] == line[2]) == (other[0] == other[2])
            near = (line[0] - 2, line[1] - 2, line[2] + 2, line[3] + 2)
            if source != other_source and is_parallel and overlap(near, other):
                faults.append(f"two wires run together at {line}")
        return faults


def _rect(element):
    x, y, width, height = (float(element.get(name)) for name in ("x", "y", "width", "height"))
    return x, y, x + width, y + height


def _box(group):
    rects = group.findall(f"{SVG}rect")
    lines = [element.text for element in group.iter(f"{SVG}text")]
    if (cross := group.find(f"{SVG}path")) is not None:
        lines = ["⊕" if "h" in cross.get("d") else "⊗"]
    return Shape(_rect(rects[-1]), lines, is_stacked=len(rects) > 1, paint=rects[-1].attrib)


@functools.cache
def _font(is_bold):
    return ImageFont.truetype(FONTS / ("DejaVuSans-Bold.ttf" if is_bold else "DejaVuSans.ttf"), 100)


def _label(element):
    size = float(element.get("font-size"))
    width = _font(element.get("font-weight") == "bold").getlength(element.text) * size / 100
    left = float(element.get("x")) - width * {"start": 0, "middle": 0.5, "end": 1}[element.get("text-anchor")]
    baseline = float(element.get("y"))
    return Shape((left, baseline - 0.75 * size, left + width, baseline + 0.15 * size), [element.text])


def _points(path):
    numbers = [float(number) for number in re.findall(r"-?[\d.]+", path)]
    return list(zip(numbers[::2], numbers[1::2]))


def _corners(path):
    """A rounded corner is a curve, whose control point is the corner itself."""
    points = _points(path)
    return [points[0], *(_points(curve)[0] for curve in re.findall("Q[^L]*", path)), points[-1]]
