/** The header's memory estimate. Only a kernel can make one, so it is asked for when the reader opens the control. */

import { html, icon, type Child } from "./dom";
import { bytes } from "./figures";
import { isForHost } from "./keyboard";

/** What hndl/notebook/header_memory.py is asked. */
export interface MemoryQuestion {
  /** The stored network, by which the kernel knows the output. */
  network: string;
  batch: number;
  /** `null` is inference. */
  optimizer: string | null;
  autocast: string | null;
  /** `null` is the device that the model is on. */
  device: string | null;
}

export interface Estimate {
  peak: number;
  weights: number;
  gradients: number;
  optimizer: number;
  activations: number;
  sizes: string;
  device: string;
}

export interface MemoryAnswer {
  estimate?: Estimate;
  /** Why there is none, as a sentence to show. */
  problem?: string;
}

export type AskMemory = (question: MemoryQuestion) => Promise<MemoryAnswer>;

const FIRST_BATCH = 32;
const TYPING_PAUSE_MS = 250;
const PARTS = [
  ["weights", "blue"],
  ["gradients", "violet"],
  ["optimizer", "teal"],
  ["activations", "orange"],
] as const;

export class MemoryControl {
  private readonly label = html("span", "", {}, "Memory");
  readonly button = html("button", "memory memory-button", { type: "button", "aria-expanded": false });
  private readonly result = html("div", "memory-result", { role: "status" });
  private readonly batch = html("input", "", { type: "number", min: 1, step: 1, value: FIRST_BATCH, required: "" });
  private readonly optimizer = choice("Task", {
    "Train with Adam": "adam",
    "Train with momentum": "momentum",
    "Train with SGD": "sgd",
    Inference: "",
  });
  private readonly autocast = choice("Precision", { "No autocast": "", "Autocast to bfloat16": "bfloat16" });
  private readonly device = choice("Device", { CPU: "cpu", CUDA: "cuda" });
  readonly panel = html("div", "memory memory-panel", { role: "group", "aria-label": "Memory estimate", hidden: "" });
  /** Until the reader or the kernel has chosen, the model's own device is meant. */
  private hasDevice = false;
  private isAsking = false;
  private isOutdated = false;
  private pause = 0;

  constructor(
    private readonly network: string,
    private readonly ask: AskMemory,
  ) {
    this.button.title = "Estimate the memory of a training step, or of inference";
    this.button.append(this.label, icon("chevron"));
    const batch = html("label", "", {}, "Batch", this.batch);
    const settings = html("div", "memory-settings", {}, this.optimizer, batch, this.autocast, this.device);
    this.panel.append(settings, this.result);
    this.button.addEventListener("click", () => this.toggle());
    for (const part of [this.button, this.panel] as HTMLElement[]) {
      part.addEventListener("keydown", (event) => isForHost(event) || event.stopPropagation());
    }
    this.device.addEventListener("input", () => (this.hasDevice = true));
    this.panel.addEventListener("input", () => {
      clearTimeout(this.pause);
      this.isOutdated = true;
      this.result.setAttribute("aria-busy", "true");
      this.pause = window.setTimeout(() => void this.update(), TYPING_PAUSE_MS);
    });
  }

  private toggle(): void {
    this.panel.hidden = !this.panel.hidden;
    this.button.setAttribute("aria-expanded", String(!this.panel.hidden));
    if (!this.panel.hidden) void this.update();
  }

  /** One question at a time. An answer to settings that have changed since is dropped. */
  private async update(): Promise<void> {
    this.isOutdated = this.isAsking;
    if (this.isAsking) return;
    if (!this.batch.validity.valid) return this.show({ problem: "The batch must be a whole number, 1 or more." });
    this.isAsking = true;
    this.label.replaceChildren("Memory");
    this.result.setAttribute("aria-busy", "true");
    if (!this.result.querySelector("b")) this.result.replaceChildren(html("span", "quiet", {}, "Estimating…"));
    const answer = await this.ask({
      network: this.network,
      batch: this.batch.valueAsNumber,
      optimizer: this.optimizer.value || null,
      autocast: this.autocast.value || null,
      device: this.hasDevice ? this.device.value : null,
    });
    this.isAsking = false;
    return this.isOutdated ? this.update() : this.show(answer);
  }

  private show({ estimate, problem }: MemoryAnswer): void {
    this.result.removeAttribute("aria-busy");
    if (!estimate) {
      this.label.replaceChildren("Memory");
      const why = problem ?? "This needs a newer hndl in the kernel.";
      return this.result.replaceChildren(html("span", "quiet", {}, why));
    }
    this.hasDevice = true;
    this.device.value = estimate.device;
    const peak = bytes(estimate.peak);
    const task = this.optimizer.value ? "train" : "run";
    const [batch] = estimate.sizes.split(",");
    this.label.replaceChildren(html("b", "", {}, peak), ` to ${task}${batch && ` at ${batch}`}`);
    const sizes = estimate.sizes && ` for ${estimate.sizes}`;
    this.result.replaceChildren(
      html("span", "", {}, html("b", "", {}, peak), ` at the peak${sizes}`),
      ...parts(estimate),
    );
  }
}

function choice(label: string, values: Record<string, string>): HTMLSelectElement {
  const options = Object.entries(values).map(([text, value]) => html("option", "", { value }, text));
  return html("select", "", { "aria-label": label }, ...options);
}

/** A bar of the four parts, and its legend. */
function parts(estimate: Estimate): Node[] {
  const present = PARTS.filter(([name]) => estimate[name] > 0);
  const segments = present.map(([name, colour]): Child => {
    const segment = html("span", colour);
    segment.style.flexGrow = String(estimate[name]);
    return segment;
  });
  const keys = present.map(([name, colour]) =>
    html("span", `memory-key ${colour}`, {}, `${name} ${bytes(estimate[name])}`),
  );
  return [html("span", "memory-bar", { "aria-hidden": true }, ...segments), ...keys];
}
