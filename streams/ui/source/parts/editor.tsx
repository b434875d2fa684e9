// YAML to read, to edit, or to compare with an older text.

import { autocompletion } from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap, indentWithTab } from "@codemirror/commands";
import { yaml } from "@codemirror/lang-yaml";
import { HighlightStyle, syntaxHighlighting } from "@codemirror/language";
import { lintGutter, lintKeymap, setDiagnostics } from "@codemirror/lint";
import { getChunks, unifiedMergeView } from "@codemirror/merge";
import { searchKeymap } from "@codemirror/search";
import { EditorState, Prec, type Text } from "@codemirror/state";
import { EditorView, keymap, lineNumbers } from "@codemirror/view";
import { tags } from "@lezer/highlight";
import { useLayoutEffect, useRef } from "preact/hooks";
import type { Problem } from "../flows/problems";
import { complete } from "./completion";

const TAB_LEAVES_MS = 60_000; // After Escape, Tab moves the focus for this long, or until another key.

interface Props {
  label: string;
  text: string;
  older?: string;
  /** What the text is based on. Undo does not reach back past a new text with another base. */
  base?: number;
  problems?: Problem[];
  onEdit?: (text: string) => void;
}

const tint = (colour: string, percent: number) =>
  `color-mix(in srgb, var(${colour}) ${percent}%, transparent)`;

const LOOK = [
  EditorView.theme({
    "&": { maxHeight: "max(300px, 100vh - 400px)", fontSize: "13px" },
    "&.cm-focused": { outline: "2px solid var(--accent)", outlineOffset: "-1px" },
    ".cm-scroller": { fontFamily: "var(--mono)", lineHeight: "1.6" },
    "& .cm-content": { caretColor: "var(--text)", padding: "8px 0" },
    "& .cm-gutters": { background: "var(--surface)", color: "var(--muted)", border: "none" },
    "& .cm-lineNumbers .cm-gutterElement": { minWidth: "40px" },
    "& .cm-tooltip, & .cm-panels": { background: "var(--page)", color: "var(--text)" },
    "& .cm-tooltip": { maxWidth: "min(600px, 90vw)" },
    "& .cm-tooltip.cm-tooltip-autocomplete > ul": { fontFamily: "var(--mono)" },
    "& .cm-tooltip-autocomplete ul li[aria-selected]": {
      background: "var(--accent)",
      color: "var(--surface)",
    },
    "& .cm-button, & .cm-textfield": { background: "var(--surface)" },
    "&.cm-merge-b .cm-changedLine": { background: tint("--good", 12) },
    "&.cm-merge-b .cm-changedText": { background: tint("--good", 25) },
    "& .cm-deletedChunk": { background: tint("--bad", 12) },
    "&.cm-merge-b .cm-deletedChunk .cm-deletedText": { background: tint("--bad", 25) },
  }),
  syntaxHighlighting(
    HighlightStyle.define([
      { tag: tags.propertyName, color: "var(--accent)" },
      { tag: tags.string, color: "var(--good)" },
      { tag: [tags.comment, tags.punctuation], color: "var(--muted)" },
    ]),
  ),
];

export function Editor({ label, text, older, base, problems, onEdit }: Props) {
  const box = useRef<HTMLDivElement>(null);
  const view = useRef<EditorView | undefined>(undefined);
  const fresh = useRef((doc: string) => EditorState.create({ doc }));
  const lastBase = useRef(base);
  const edited = useRef(onEdit);
  edited.current = onEdit;

  // biome-ignore lint/correctness/useExhaustiveDependencies: the next effect brings in a new text
  useLayoutEffect(() => {
    if (!box.current) return;
    // In a shadow root the library makes its styles by script. Elsewhere it needs a <style>, which is forbidden.
    const root = box.current.shadowRoot ?? box.current.attachShadow({ mode: "open" });
    const editing = [
      history(),
      lintGutter(),
      autocompletion({ override: [complete], icons: false }),
      keymap.of([...historyKeymap, ...lintKeymap, indentWithTab]),
      EditorView.updateListener.of(({ docChanged, state }) => docChanged && edited.current?.(`${state.doc}`)),
    ];
    const extensions = [
      lineNumbers(),
      Prec.highest(keymap.of([{ key: "Escape", run: letTabLeave }])),
      yaml(),
      LOOK,
      keymap.of([...defaultKeymap, ...searchKeymap]),
      EditorView.contentAttributes.of({ "aria-label": label }),
      onEdit ? editing : EditorState.readOnly.of(true),
      // Nothing is folded, since a copy would lack those lines.
      older === undefined ? [] : unifiedMergeView({ original: older, mergeControls: false }),
    ];
    fresh.current = (doc) => EditorState.create({ doc, extensions });
    const state = fresh.current(text);
    const scrollTo = EditorView.scrollIntoView(getChunks(state)?.chunks[0]?.fromB ?? 0, { yMargin: 100 });
    view.current = new EditorView({
      root,
      parent: root,
      state,
      scrollTo: older === undefined ? undefined : scrollTo,
    });
    return () => view.current?.destroy();
  }, [older]);

  useLayoutEffect(() => {
    const state = view.current?.state;
    if (state && !state.doc.eq(state.toText(text))) {
      if (base !== lastBase.current) view.current?.setState(fresh.current(text));
      else view.current?.dispatch({ changes: { from: 0, to: state.doc.length, insert: text } });
    }
    lastBase.current = base;
  }, [text, base]);

  useLayoutEffect(() => {
    const state = view.current?.state;
    if (!state || !problems) return;
    const marks = problems.map((problem) => ({ ...problem, ...rangeOf(problem, state.doc) }));
    view.current?.dispatch(setDiagnostics(state, marks));
  }, [problems]);

  return <div ref={box} class="editor" />;
}

/** Lets Tab leave the editor after any Escape. The library does not if Escape also drops a selection. */
function letTabLeave(view: EditorView) {
  view.setTabFocusMode(TAB_LEAVES_MS);
  return false;
}

function rangeOf({ line = 1, column = 1 }: Problem, text: Text) {
  const { from, to } = text.line(Math.max(1, Math.min(line, text.lines)));
  return { from: Math.min(from + Math.max(0, column - 1), to), to };
}
