/** Highlighting and indentation. These are the only things that the editor knows without the kernel. */

import { indentService, LanguageSupport, StreamLanguage, StringStream } from "@codemirror/language";
import { Text } from "@codemirror/state";
import { tags } from "@lezer/highlight";

export const MIME_TYPE = "text/x-hndl";

const FLAGS_LINE = /^\s*(%%hndl(?=\s|$)|#\s*hndl\s*:)/i;
const NAME = /^[\p{L}_][\p{L}\p{N}_]*/u;

interface State {
  inFlags: boolean;
  /** The quotes that will end a string of several lines. */
  quotes: string;
  previous: string;
  depth: number;
}

/** The number of a cell's `%%hndl` line, which only comments may precede, or 0. */
export function magicLine(doc: Text): number {
  for (let number = 1; number <= doc.lines; number++) {
    const { text } = doc.line(number);
    if (!/^\s*(#|$)/.test(text)) {
      return /^\s*%%hndl(\s|$)/.test(text) ? number : 0;
    }
  }
  return 0;
}

export function isFlagsLine(text: string): boolean {
  return FLAGS_LINE.test(text);
}

function flagToken(stream: StringStream): string | null {
  if (/\s/.test(stream.string[stream.pos - 1]) && stream.match(/^--?[A-Za-z][\w-]*/)) {
    return "meta";
  }
  if (stream.match(/^#.*/)) {
    return "comment";
  }
  if (stream.match(/^\d+/)) {
    return "number";
  }
  if (!stream.match(NAME)) {
    stream.next();
  }
  return null;
}

const KEYWORDS = new Set("for in def return pass if elif else and or not is from import as True False None".split(" "));

function wordToken(stream: StringStream, state: State): string | null {
  const word = stream.current();
  const previous = state.previous;
  state.previous = word;
  if (KEYWORDS.has(word)) {
    return "keyword";
  }
  if (stream.match(/^\s*\(/, false)) {
    if (previous === "def") {
      return "definition";
    }
    return word === "range" ? "builtin" : "call";
  }
  return state.depth && stream.match(/^\s*=(?!=)/, false) ? "argument" : null;
}

function token(stream: StringStream, state: State): string | null {
  if (stream.sol()) {
    if (/^\S/.test(stream.string)) {
      state.depth = 0; // so that an unclosed bracket does not colour the statements after it
    }
    state.inFlags = !state.quotes && !!stream.match(FLAGS_LINE);
    if (state.inFlags) {
      return "meta";
    }
  }
  if (state.quotes || (!state.inFlags && stream.match(/^[rR]?("""|''')/))) {
    state.quotes ||= stream.current().slice(-3);
    if (stream.skipTo(state.quotes) && stream.match(state.quotes)) {
      state.quotes = "";
    } else {
      stream.skipToEnd();
    }
    return "string";
  }
  if (stream.eatSpace()) {
    return null;
  } else if (state.inFlags) {
    return flagToken(stream);
  } else if (stream.match(/^#.*/)) {
    return "comment";
  } else if (stream.match(/^[rR]?("(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?)/)) {
    return "string";
  } else if (stream.match(/^\.?\d(?:[eE][-+]\d|[\w.])*/)) {
    return "number";
  } else if (stream.match(NAME)) {
    return wordToken(stream, state);
  }
  const mark = stream.next()!;
  if ("([{".includes(mark)) {
    state.depth += 1;
  } else if (")]}".includes(mark) && state.depth > 0) {
    state.depth -= 1;
  }
  return "+-*/%=".includes(mark) ? "operator" : null;
}

const language = StreamLanguage.define<State>({
  name: "hndl",
  startState: () => ({ inFlags: false, quotes: "", previous: "", depth: 0 }),
  token,
  languageData: { commentTokens: { line: "#" } },
  tokenTable: {
    call: tags.propertyName,
    definition: tags.definition(tags.name),
    builtin: tags.standard(tags.variableName),
    argument: tags.special(tags.variableName),
  },
});

const indentation = indentService.of((context, position) => {
  const above = context.lineAt(position, -1);
  const opens = /[:([{]\s*(#.*)?$/.test(above.text) && !/^\s*(#|%%)/.test(above.text);
  return context.lineIndent(above.from, -1) + (opens ? context.unit : 0);
});

export const support = new LanguageSupport(language, indentation);
