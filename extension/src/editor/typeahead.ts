/** Keys that are typed between a Tab and its completion wait for it, and then act in their order. */

import { EditorState } from "@codemirror/state";
import { EditorView, ViewPlugin, ViewUpdate } from "@codemirror/view";

import { write } from "./typing";

/** After this, seeing what was typed matters more than the completion. */
const LONGEST_HOLD_MS = 8000;
const MODIFIERS = ["Shift", "Control", "Alt", "AltGraph", "Meta", "CapsLock"];
const EDITING_KEYS = /^(Enter|Tab|Backspace|Delete|Escape|Home|End|Arrow\w+)$/;
/** Input that cannot be played again. It ends the hold, so that it comes after the keys before it. */
const INTERRUPTIONS = ["pointerdown", "beforeinput", "compositionstart", "paste"];

interface Hold {
  lasts(state: EditorState): boolean;
  /** Runs before the held keys, unless the hold was cut short. */
  atEnd(): void;
}

function isCharacter(event: KeyboardEvent): boolean {
  const isShortcut = event.metaKey || (event.ctrlKey && !event.altKey); // Windows reports AltGr as Ctrl+Alt
  return [...event.key].length === 1 && !isShortcut;
}

class Typeahead {
  private hold: Hold | null = null;
  private keys: KeyboardEvent[] = [];
  private listeners = new AbortController();
  private timer = 0;

  constructor(private readonly view: EditorView) {}

  start(hold: Hold): void {
    this.hold = hold;
    this.listeners = new AbortController();
    this.timer = window.setTimeout(() => this.release(), LONGEST_HOLD_MS);
    // On the window, to come before JupyterLab's shortcuts: Shift+Enter must run the completed text.
    const options = { capture: true, signal: this.listeners.signal };
    window.addEventListener("keydown", (event) => this.onKey(event), options);
    for (const type of INTERRUPTIONS) {
      window.addEventListener(type, () => this.release(), options);
    }
  }

  update({ state }: ViewUpdate): void {
    const { hold } = this;
    if (hold && !hold.lasts(state)) {
      queueMicrotask(() => this.hold === hold && this.release(hold.atEnd)); // a view takes no edit during an update
    }
  }

  destroy(): void {
    this.hold = null;
    this.listeners.abort();
    clearTimeout(this.timer);
  }

  private onKey(event: KeyboardEvent): void {
    if (isCharacter(event) || EDITING_KEYS.test(event.key)) {
      event.preventDefault();
      event.stopImmediatePropagation();
      this.keys.push(event);
    } else if (!MODIFIERS.includes(event.key)) {
      this.release();
    }
  }

  /** A Tab among the keys may start the next hold, which then catches those after it. */
  private release(first?: () => void): void {
    const { view, keys } = this;
    this.keys = [];
    this.destroy();
    first?.();
    for (const key of keys) {
      const target = document.activeElement ?? view.contentDOM;
      const unhandled = target.dispatchEvent(new KeyboardEvent("keydown", key));
      if (unhandled && isCharacter(key) && target === view.contentDOM) {
        write(view, key.key); // a script's key event runs the key bindings, but writes no text
      }
    }
    if (!first && this.hold) {
      this.release(); // what has cut this hold short cannot wait for the next one either
    }
  }
}

export const typeahead = ViewPlugin.fromClass(Typeahead);

export function holdKeys(view: EditorView, hold: Hold): void {
  view.plugin(typeahead)?.start(hold);
}
