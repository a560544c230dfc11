// What is wrong with a diagram, as the browser itself measures it, and which boxes each frame holds.
(drawing) => {
  const all = (selector) => [...drawing.querySelectorAll(selector)];
  const outlines = (kind) => all(`.hndl-${kind}`).map((part) => [part.dataset.node, part.querySelector("rect").getBBox()]);
  const boxes = new Map(outlines("box"));
  const frames = outlines("frame");
  const texts = all(".hndl-shapes text, .hndl-frame > text").map((text) => [text.textContent, text.getBBox()]);
  const holds = (area, { x, y }, margin) =>
    x > area.x - margin && x < area.x + area.width + margin && y > area.y - margin && y < area.y + area.height + margin;
  const contains = (outer, { x, y, width, height }) =>
    holds(outer, { x, y }, 1) && holds(outer, { x: x + width, y: y + height }, 1);
  const overlap = (a, b) =>
    a.x + 1 < b.x + b.width && b.x + 1 < a.x + a.width && a.y + 1 < b.y + b.height && b.y + 1 < a.y + a.height;

  const faults = [];
  const solids = [...boxes, ...texts];
  const parts = [...frames, ...solids];
  parts.forEach(([name, area], index) => {
    if (!contains(drawing.viewBox.baseVal, area)) faults.push(`${name} is outside the drawing`);
    for (const [otherName, other] of parts.slice(index + 1)) {
      const isNested = index < frames.length && contains(area, other);
      if (overlap(area, other) && !isNested) faults.push(`${name} overlaps ${otherName}`);
    }
  });
  for (const link of all(".hndl-link")) {
    const { ends } = link.dataset;
    const [source, target] = ends.split(" ").map((key) => boxes.get(key));
    const line = link.querySelector(".hndl-arrow");
    const length = line.getTotalLength();
    if (!holds(source, line.getPointAtLength(0), 1)) faults.push(`${ends} does not start at its source`);
    if (!holds(target, line.getPointAtLength(length), 6)) faults.push(`${ends} does not reach its target`);
    const foreign = frames.filter(([, frame]) => !contains(frame, source) && !contains(frame, target));
    for (let along = 0; along < length; along += 10) {
      const point = line.getPointAtLength(along);
      const hit = [...solids, ...foreign].find(([, area]) => holds(area, point, -1));
      if (hit) faults.push(`${ends} passes through ${hit[0]}`);
    }
  }
  return {
    faults: [...new Set(faults)],
    arrows: all(".hndl-link").map((link) => link.dataset.ends),
    framed: frames.map(([, frame]) => [...boxes].filter(([, box]) => contains(frame, box)).map(([key]) => key)),
    middles: Object.fromEntries([...boxes].map(([key, { x, width }]) => [key, Math.round(x + width / 2)])),
  };
};
