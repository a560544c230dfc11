const PART_BYTES = 4 * 2 ** 20; // Jupyter's server drops the connection on a message over 10 MiB
const MOST_BYTES = 256 * 2 ** 20;

/** Asks for an example, and shows its activations. */
function previewPane(model, queue, send) {
  const file = element("input", { type: "file", accept: "image/*,.ppm,.pgm,.tga,.jp2", hidden: true });
  const refusal = element("pre", { className: "hndl-error", role: "alert", hidden: true });
  file.onchange = async () => {
    const [chosen] = file.files;
    if (chosen) {
      refusal.textContent = await upload(chosen);
      refusal.hidden = !refusal.textContent;
      file.value = "";
    }
  };

  /** Send the file as it is, since Pillow reads more formats than a browser does. Gives the reason if it cannot. */
  async function upload(chosen) {
    const remedy = "help: pass its path to .preview()";
    if (chosen.size > MOST_BYTES) {
      return `E_RESOURCE: ${chosen.name} is over ${MOST_BYTES / 2 ** 20} MiB, too large to send\n  ${remedy}`;
    }
    let bytes;
    try {
      bytes = await chosen.arrayBuffer();
    } catch (error) {
      return `E_ARGUMENT: the browser cannot read ${chosen.name} (${error.name})\n  ${remedy}`;
    }
    const parts = Math.max(1, Math.ceil(bytes.byteLength / PART_BYTES));
    for (let part = 0; part < parts; part++) {
      const offset = part * PART_BYTES;
      const buffers = [bytes.slice(offset, offset + PART_BYTES)];
      send(part === parts - 1 ? "preview" : "upload", chosen.name, { offset }, buffers);
    }
    return "";
  }

  const text = element("input", { ariaLabel: "Text to preview", placeholder: "A sentence to run through it" });
  let previewed;
  function run() {
    previewed = text.value;
    send("preview", text.value);
  }
  onEnter(text, run);
  // A preview follows what is picked, so it must be of the text that the box shows.
  text.onblur = () => {
    const shown = model.get("_painting").panels || model.get("_status").preview?.work;
    if (shown && text.value && text.value !== previewed) {
      run();
    }
  };
  const ways = {
    image: [button("Preview an image…", () => file.click()), file],
    text: [text, button("Preview", run)],
    "": [quiet("To preview, pass a waveform or a tensor to .preview().")],
  };
  const controls = element("span", { className: "hndl-example" });
  const status = statusLine(() => queue.sendAtOnce({ kind: "cancel", value: "preview" }));
  const pictures = element("div", { className: "hndl-pictures" });

  const figure = (caption, src, className = "") =>
    element("figure", { className }, element("img", { src, alt: caption }), element("figcaption", {}, caption));

  function token([word, level, norm, best]) {
    const made = element("span", { title: `norm ${norm}` }, word.trim() || "·");
    if (best) {
      made.append(quiet(` → ${best}`));
    }
    made.style.setProperty("--part", level);
    return made;
  }

  /** Values as a picture with a pixel for each. Its rows are stretched, within limits, so that they can be seen. */
  function stripImage(src, name) {
    const image = element("img", { src, className: "hndl-strip", alt: `The values of ${name}` });
    image.onload = () => {
      const height = Math.min(160, Math.max(22, 6 * image.naturalHeight));
      image.style.height = `${height}px`;
    };
    return image;
  }

  function panel({ name, shape, note, maps, tokens, strip, top, remark, caption }, input) {
    const heading = element("p", {}, element("b", {}, name), ` ${shape} `, quiet(note));
    const made = element("section", {}, heading);
    if (maps) {
      const figures = maps.map(([title, src]) => figure(title, src));
      if (input) {
        figures.unshift(figure("input", input, "hndl-photo"));
      }
      made.append(element("div", { className: "hndl-maps" }, ...figures));
    }
    if (tokens) {
      made.append(element("div", { className: "hndl-tokens" }, ...tokens.map(token)));
    }
    if (top) {
      const entries = top.map(([label, value]) => element("span", {}, `${label} `, quiet(value)));
      made.append(element("div", { className: "hndl-tokens" }, quiet("largest"), ...entries, quiet(remark ?? "")));
    }
    if (strip) {
      made.append(stripImage(strip, name));
    }
    if (caption) {
      made.append(quiet(caption));
    }
    if (strip && tokens) {
      made.append(quiet("A row for each token. Stronger chips have larger norms."));
    }
    return made;
  }

  function draw() {
    const { panels = [], input, remark } = model.get("_painting");
    pictures.replaceChildren(...panels.map((one) => panel(one, input)), remark ? quiet(remark) : "");
  }

  const price = quiet("");
  let offered;
  function follow() {
    const { takes, facts } = model.get("_checkpoint");
    const download = new Map(facts).get("Download") ?? "";
    const cost = /^\d/.test(download) ? `downloads ${download}` : "loads the weights";
    price.textContent = takes ? cost : "";
    if (takes !== offered) {
      offered = takes; // putting the same box back would take the focus from it
      controls.replaceChildren(...(ways[takes] ?? []), price);
    }
  }
  return {
    controls,
    root: element("div", {}, refusal, status.root, pictures),
    status,
    draw,
    follow,
  };
}
