/** A picture's bytes. A large one is shrunk, since the server refuses long messages. */
async function uploadable(file) {
  if (file.size > 4e6) {
    try {
      const bitmap = await createImageBitmap(file);
      const scale = Math.min(1, 1200 / Math.max(bitmap.width, bitmap.height));
      const canvas = new OffscreenCanvas(Math.ceil(bitmap.width * scale), Math.ceil(bitmap.height * scale));
      canvas.getContext("2d").drawImage(bitmap, 0, 0, canvas.width, canvas.height);
      return (await canvas.convertToBlob()).arrayBuffer();
    } catch {
      return file.slice(0, 4e6).arrayBuffer(); // the kernel says what is wrong with it
    }
  }
  return file.arrayBuffer();
}

/** Asks for an example, and shows its activations. */
function previewPane(model, send) {
  const file = element("input", { type: "file", accept: "image/*", hidden: true });
  file.onchange = async () => {
    if (file.files[0]) {
      send("preview", null, {}, [await uploadable(file.files[0])]);
      file.value = "";
    }
  };
  const text = element("input", { ariaLabel: "Text to preview", placeholder: "A sentence to run through it" });
  const run = () => send("preview", text.value);
  text.onkeydown = (event) => event.key === "Enter" && run();
  const ways = {
    image: [button("Preview an image…", () => file.click()), file],
    text: [text, button("Preview", run)],
    "": [quiet("To preview, pass a waveform or a tensor to .preview().")],
  };
  const controls = element("span", { className: "hndl-example" });
  const status = statusLine(() => send("cancel", "preview"));
  const pictures = element("div", { className: "hndl-pictures" });

  const figure = (caption, src, className = "") =>
    element("figure", { className }, element("img", { src, alt: caption }), element("figcaption", {}, caption));

  function token([word, level, norm]) {
    const made = element("span", { title: `norm ${norm}` }, word.trim() || "·");
    made.style.setProperty("--part", level);
    return made;
  }

  function panel({ name, shape, note, maps, tokens, strip, top }, input) {
    const made = element("section", {}, element("p", {}, element("b", {}, name), ` ${shape} `, quiet(note)));
    if (maps) {
      const figures = maps.map(([caption, src]) => figure(caption, src));
      made.append(
        element("div", { className: "hndl-maps" }, input ? figure("input", input, "hndl-photo") : "", ...figures),
      );
    }
    if (tokens) {
      made.append(element("div", { className: "hndl-tokens" }, ...tokens.map(token)));
    }
    if (top) {
      const entries = top.map(([label, value]) => element("span", {}, `${label} `, quiet(value)));
      made.append(element("div", { className: "hndl-tokens" }, quiet("largest"), ...entries));
    }
    if (strip) {
      const image = element("img", { src: strip, className: "hndl-strip", alt: `The values of ${name}` });
      image.onload = () => (image.style.height = `${Math.min(160, Math.max(22, 6 * image.naturalHeight))}px`);
      made.append(image, tokens ? quiet("A row for each token. Stronger chips have larger norms.") : "");
    }
    return made;
  }

  function draw() {
    const { panels = [], input, remark } = model.get("_painting");
    pictures.replaceChildren(...panels.map((one) => panel(one, input)), remark ? quiet(remark) : "");
  }

  function follow() {
    const { takes, facts } = model.get("_checkpoint");
    const download = new Map(facts).get("Download") ?? "";
    const cost = /^\d/.test(download) ? `downloads ${download}` : "loads the weights";
    controls.replaceChildren(...(ways[takes] ?? []), takes ? quiet(cost) : "");
  }
  return { controls, root: element("div", {}, status.root, pictures), status, draw, follow };
}
