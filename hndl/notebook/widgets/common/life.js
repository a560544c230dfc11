/** Fires `reconnect` when the page's connection to the kernel is back. Each widget loads its own copy of this module. */
const connection = new EventTarget();

/**
 * What every widget does beyond drawing itself: it keeps its saved picture current, and says when its kernel is gone.
 * The kernel and the notebook are reached through JupyterLab's widget manager. Other hosts may not offer them.
 */
function withLifeCycle(widget) {
  const kernelLife = new AbortController(); // stays aborted, for the views that come later
  let listening;

  return {
    initialize(context) {
      const { model } = context;
      listening = listenAfterStall(model);
      const stopWatching = watchKernel(model, () => kernelLife.abort());
      kernelLife.signal.addEventListener("abort", stopWatching);
      model.on("change:_snapshot", () => savePicture(model));
      savePicture(model);
      const cleanUp = widget.initialize?.(context);
      return () => {
        stopWatching();
        cleanUp?.();
      };
    },

    async render(context) {
      await listening;
      const { model, el } = context;
      const retire = () => showRetired(model, el);
      // ipywidgets marks a widget that was restored from the notebook's saved state, and has no kernel behind it.
      if (kernelLife.signal.aborted || el.classList.contains("jupyter-widgets-disconnected")) {
        return retire();
      }
      const cleanUp = widget.render(context);
      kernelLife.signal.addEventListener("abort", retire);
      return () => {
        kernelLife.signal.removeEventListener("abort", retire);
        cleanUp?.();
      };
    },
  };
}

/**
 * If the page stalls for two seconds while anywidget 0.11 loads a module, as it may during Run All, anywidget drops all
 * that the kernel sends from then on. In that case, hand the messages to ipywidgets' own handler and catch up.
 */
async function listenAfterStall(model) {
  let inner;
  try {
    inner = await model.widget_manager.get_model(model.get("_own_id"));
    await inner._handle_comm_msg({ content: { data: {} } }); // an empty message, which does nothing if it gets through
  } catch (error) {
    if (!String(error).includes("Failed to initialize model") || !inner?.comm) {
      return;
    }
    const ipywidgetsModel = Object.getPrototypeOf(Object.getPrototypeOf(inner));
    inner.comm.on_msg(ipywidgetsModel._handle_comm_msg.bind(inner));
    inner.comm.send({ method: "request_state" }, {});
    if (!model.get("_snapshot").picture) {
      await new Promise((resolve) => model.on("change:_snapshot", resolve));
    }
  }
}

/** Calls `stopped` when the kernel that made the widget restarts, dies, is shut down or is swapped for another. */
function watchKernel(model, stopped) {
  model.on("comm_live_update", stopped); // a comm never comes back to life
  const kernel = model.widget_manager?.kernel;

  function onStatus(_, status) {
    // "starting" is all that a page hears of a restart that another page asked for.
    if (["starting", "restarting", "autorestarting", "dead"].includes(status)) {
      stopped();
    }
  }

  function onConnection(_, status) {
    if (status === "connected") {
      connection.dispatchEvent(new Event("reconnect"));
    }
  }

  kernel?.statusChanged?.connect(onStatus);
  kernel?.connectionStatusChanged?.connect(onConnection);
  kernel?.disposed?.connect(stopped);
  return () => {
    kernel?.statusChanged?.disconnect(onStatus);
    kernel?.connectionStatusChanged?.disconnect(onConnection);
    kernel?.disposed?.disconnect(stopped);
  };
}

/** Replaces the controls with a notice and the latest picture, whose text can still be selected and scrolled. */
function showRetired(model, el) {
  const { picture, cell } = model.get("_snapshot");
  const html = picture?.["text/html"] ?? ""; // written and escaped by the kernel
  const template = element("template", { innerHTML: html });
  template.content.querySelector(".hndl-advice")?.remove();
  const contents = template.content.querySelector(".hndl-saved")?.childNodes ?? [];
  const notice = element(
    "p",
    { className: "hndl-warning", role: "status" },
    element("b", {}, "This widget's kernel has stopped."),
    " Run the cell again for the controls.",
  );
  const handOver = () => Promise.resolve(cell);
  const buttons = cell ? element("p", {}, cellButtons(handOver)) : "";
  el.replaceChildren();
  mount(el, "hndl-retired").append(notice, ...contents, buttons);
}

/**
 * Writes the latest picture into the output that follows the widget's. The kernel updates that output too, but only
 * for as long as the page remembers the cell's run, which ends with a reload or when the cell is moved.
 */
function savePicture(model) {
  const { picture } = model.get("_snapshot");
  if (!picture) {
    return;
  }
  const cells = model.widget_manager?.context?.model?.cells ?? [];
  for (const { outputs } of cells) {
    let afterWidget = false;
    for (let index = 0; index < (outputs?.length ?? 0); index++) {
      const { data } = outputs.get(index);
      const view = data["application/vnd.jupyter.widget-view+json"];
      const html = [data["text/html"] ?? ""].flat().join("");
      if (view) {
        afterWidget = view.model_id === model.get("_own_id");
      } else if (afterWidget && html.includes("hndl-saved")) {
        afterWidget = false;
        if (html !== picture["text/html"]) {
          outputs.set(index, { output_type: "display_data", data: picture, metadata: {} });
        }
      }
    }
  }
}
