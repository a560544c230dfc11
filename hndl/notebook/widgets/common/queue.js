/**
 * Applies a widget's actions in the order in which they were made. Each is sent once the kernel has acknowledged those
 * before it, so that it starts from their result. If the kernel refuses one, those that wait behind it are dropped.
 *
 * `redraw` is called when the queue has moved. Neither it nor a listener given to `watch` runs during a click: pressing
 * a button commits the box that had the focus, and a redraw could then move or replace the button before its release.
 */
function actionQueue(model, root, redraw) {
  const unanswered = new Map();
  let waiting = [];
  let pressed = false;
  const postponed = new Set();

  function outsideClicks(act) {
    if (pressed) {
      postponed.add(act);
    } else {
      act();
    }
  }

  function release() {
    pressed = false;
    const acts = [...postponed];
    postponed.clear();
    acts.forEach((act) => act());
  }

  function press({ target, button }) {
    // A slider is followed while it is dragged, and a menu may keep the release to itself.
    if (button !== 0 || target.matches("input[type=range], select, option")) {
      return;
    }
    pressed = true;
    const listening = new AbortController();
    const end = () => {
      listening.abort();
      setTimeout(release); // the click comes after the release, in the same task
    };
    for (const type of ["pointerup", "pointercancel", "contextmenu"]) {
      window.addEventListener(type, end, { capture: true, signal: listening.signal });
    }
    window.addEventListener("blur", end, { signal: listening.signal });
  }
  root.addEventListener("pointerdown", press, true);

  function transmit({ message, buffers = [] }) {
    const token = Math.random().toString(36); // several views of one widget hear each other's answers
    unanswered.set(token, { message, buffers });
    model.send({ ...message, token }, undefined, buffers);
  }

  // A message or its answer may have been lost with the connection. Each says what to set, so it can safely be repeated.
  connection.addEventListener("reconnect", () => {
    const lost = [...unanswered.values()];
    unanswered.clear();
    lost.forEach(transmit);
  });

  function advance() {
    while (!unanswered.size && waiting.length) {
      const next = waiting.shift();
      if (next.message) {
        transmit(next);
      } else {
        next.resolve(next.read());
      }
    }
    outsideClicks(redraw);
  }

  function dropWaiting() {
    waiting.forEach(({ resolve }) => resolve?.(null));
    waiting = [];
  }

  model.on("change:_answer", () => {
    const { token, refused } = model.get("_answer");
    outsideClicks(() => {
      if (unanswered.delete(token)) {
        if (refused) {
          dropWaiting();
        }
        advance();
      }
    });
  });

  /** Send a message without waiting for those before it. Later ones wait for it all the same. */
  function sendAtOnce(message) {
    transmit({ message });
    advance();
  }

  return {
    /** Send a message in its turn. It replaces the one just before it if both have the same `slot`. */
    send(message, { buffers, slot } = {}) {
      if (slot && waiting.at(-1)?.slot === slot) {
        waiting.pop();
      }
      waiting.push({ message, buffers, slot });
      advance();
    },

    sendAtOnce,

    /** Give up all earlier actions, and send this message in their place. */
    interrupt(message) {
      dropWaiting();
      unanswered.clear();
      sendAtOnce(message);
    },

    /** Promises what `read` gives after the earlier actions and before any later one, or null if it is dropped. */
    inTurn(read) {
      return new Promise((resolve) => {
        waiting.push({ read, resolve });
        advance();
      });
    },

    redraw: () => outsideClicks(redraw),

    watch(trait, listener) {
      model.on(`change:${trait}`, () => outsideClicks(listener));
    },

    get busy() {
      return unanswered.size > 0;
    },
  };
}
