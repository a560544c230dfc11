// Each piece of visible text under an element, with its WCAG contrast against all that is painted behind it.
(root) => {
  const context = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (layers) => {
    for (const [colour, opacity] of [["white", 1], ...layers]) {
      context.fillStyle = colour;
      context.globalAlpha = opacity;
      context.fillRect(0, 0, 1, 1);
    }
    const [r, g, b] = [...context.getImageData(0, 0, 1, 1).data].map((value) =>
      value <= 10 ? value / 3294.6 : ((value / 255 + 0.055) / 1.055) ** 2.4,
    );
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  };
  const found = [];
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const element = walker.currentNode.parentElement;
    const text = walker.currentNode.textContent.trim();
    if (!text || !element.checkVisibility()) continue;
    const behind = [];
    for (let outer = element; outer; outer = outer.parentElement) {
      const shape = outer.querySelector(":scope > rect");
      const style = getComputedStyle(shape ?? outer);
      behind.unshift(shape ? [style.fill, Number(style.fillOpacity)] : [style.backgroundColor, 1]);
    }
    const style = getComputedStyle(element);
    const ink = element instanceof SVGElement ? style.fill.replaceAll(/currentcolor/gi, style.color) : style.color;
    const [a, b] = [luminance(behind), luminance([...behind, [ink, 1]])];
    found.push([text, (Math.max(a, b) + 0.05) / (Math.min(a, b) + 0.05)]);
  }
  return found;
}
