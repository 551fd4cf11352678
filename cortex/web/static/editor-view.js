// CodeMirror, set up for agent.json.
//
// It lives in a shadow root. There it styles itself with adopted stylesheets, which the content policy allows, and not
// with a <style> element. The page's colour variables reach into it. Tab never indents, so it leaves the editor.

import { addTemplate, agentId, complete, helpAt, hoverHelp } from "./editor-assist.js";
import { rangeFinder } from "./editor-json.js";
import * as cm from "./vendor/codemirror.js";

const { EditorView, tags } = cm;
const tint = (colour, percent) => `color-mix(in srgb, var(--${colour}) ${percent}%, transparent)`;
// CodeMirror draws these with `data:` images, which the content policy forbids.
const underline = (colour) => ({ backgroundImage: "none", textDecoration: `underline wavy var(--${colour})`, textDecorationSkipInk: "none", textUnderlineOffset: "3px" });
const marker = (colour, shape) => ({ content: "normal", width: "10px", height: "10px", margin: "2px", background: `var(--${colour})`, clipPath: shape });

const theme = EditorView.theme({
  "&": { height: "100%", color: "var(--ink)", background: "var(--sunken)" },
  "&.cm-focused": { outline: "none" },
  "&.cm-focused::after": { content: '""', position: "absolute", inset: 0, zIndex: 250, border: "2px solid var(--accent)", pointerEvents: "none" },
  ".cm-scroller": { font: "12.5px/1.65 var(--mono)", fontVariantLigatures: "none" },
  ".cm-content": { padding: "8px 0", caretColor: "var(--ink)" },
  ".cm-gutters": { color: "var(--muted)", background: "var(--card)", borderColor: "var(--line)" },
  ".cm-activeLine, .cm-activeLineGutter": { background: tint("accent", 6) },
  ".cm-specialChar": { color: "var(--bad)" },
  "&.cm-focused .cm-matchingBracket": { background: tint("accent", 22) },
  ".cm-lintRange-error": underline("bad"),
  ".cm-lintRange-warning": underline("warn"),
  ".cm-lint-marker-error": marker("bad", "circle()"),
  ".cm-lint-marker-warning": marker("warn", "polygon(50% 0, 100% 100%, 0 100%)"),
  ".cm-diagnostic-error": { borderLeftColor: "var(--bad)" },
  ".cm-diagnostic-warning": { borderLeftColor: "var(--warn)" },
  ".cm-tooltip": { maxWidth: "min(440px, 90vw)", border: "1px solid var(--line-strong)", borderRadius: "6px", background: "var(--card)", fontSize: "13px", boxShadow: "0 4px 16px #0003" },
  ".cm-tooltip.cm-tooltip-autocomplete > ul": { maxWidth: "100%", maxHeight: "15em", font: "12.5px var(--mono)", fontVariantLigatures: "none" },
  ".cm-tooltip.cm-tooltip-autocomplete > ul > li": { padding: "4px 8px" },
  ".cm-tooltip.cm-tooltip-autocomplete > ul > li[aria-selected]": { color: "#fff", background: "var(--solid)" },
  ".cm-completionDetail": { marginLeft: "12px", fontStyle: "normal", fontSize: "11.5px" },
  "li:not([aria-selected]) .cm-completionDetail, .help span": { color: "var(--muted)" },
  ".cm-tooltip.cm-completionInfo, .help": { padding: "6px 10px", whiteSpace: "normal" },
  code: { font: "12px var(--mono)", fontVariantLigatures: "none" },
});

const colours = cm.HighlightStyle.define([
  { tag: tags.propertyName, color: "var(--busy)" },
  { tag: tags.string, color: "var(--good)" },
  { tag: tags.number, color: "var(--warn)" },
  { tag: [tags.bool, tags.null], color: "var(--magenta)" },
]);

// When text is typed over a selection, Chromium carries its colour over in a style attribute, which the content policy
// forbids. So the editor makes that change itself.
function typeOver(event, view) {
  if (event.inputType !== "insertText" || event.data === null) return false;
  followSelectAll(view);
  if (view.state.selection.main.empty) return false;
  view.dispatch(view.state.replaceSelection(event.data), { scrollIntoView: true, userEvent: "input.type" });
  return true;
}

// Only the lines in view are drawn, so a "select all" that does not come from the keyboard would miss the others.
function followSelectAll(view) {
  const [range] = getSelection().getComposedRanges?.({ shadowRoots: [view.root] }) ?? [];
  const content = view.contentDOM;
  if (range?.startContainer !== content || range.endContainer !== content) return;
  if (range.startOffset === 0 && range.endOffset === content.childNodes.length) cm.selectAll(view);
}

function closeHelp(view) {
  view.dispatch({ effects: cm.closeHoverTooltips });
  return false;
}

// `help` is the element that explains the key at the cursor.
export function createView(host, text, { agent, help, onChange }) {
  let helpTimer;
  let loaded = null;
  let adding = Promise.resolve();

  async function explain() {
    const { doc, selection } = view.state;
    const content = await helpAt(view.state, selection.main.head);
    if (content && view.state.doc === doc && view.state.selection.eq(selection)) help.replaceChildren(content);
  }

  function onUpdate({ docChanged, selectionSet }) {
    if (docChanged) onChange();
    if (!docChanged && !selectionSet) return;
    clearTimeout(helpTimer);
    helpTimer = setTimeout(explain, 150);
  }

  // CodeMirror drops a tooltip that is still loading at any update, so this one is loaded before it is opened.
  async function explainNow() {
    const { doc, selection } = view.state;
    const tooltip = await hoverHelp(view, selection.main.head);
    if (!tooltip || view.state.doc !== doc) return;
    loaded = tooltip;
    cm.activateHover(view, tooltip.pos, 1, { until: (change) => change.docChanged || Boolean(change.selection) });
    loaded = null;
    view.dispatch({ effects: EditorView.announce.of(tooltip.create().dom.textContent) });
  }

  const root = host.attachShadow({ mode: "open" });
  const keys = [{ key: "F1", run: () => Boolean(explainNow()) }, { key: "Escape", run: closeHelp }, { key: "Tab", run: cm.acceptCompletion }];
  const extensions = [
    [cm.lintGutter(), cm.lineNumbers(), cm.highlightActiveLine(), cm.highlightActiveLineGutter(), EditorView.lineWrapping],
    [cm.json(), cm.syntaxHighlighting(colours), cm.bracketMatching(), cm.closeBrackets(), cm.indentOnInput(), theme],
    cm.highlightSpecialChars({ addSpecialChars: /[\u200b-\u200f\u202a-\u202e\u2066-\u2069]/ }),
    cm.autocompletion({ override: [complete], icons: false, compareCompletions: () => 0 }),
    cm.hoverTooltip((_, position) => loaded ?? hoverHelp(view, position), { hideOnChange: true }),
    [cm.history(), cm.keymap.of([...keys, ...cm.closeBracketsKeymap, ...cm.defaultKeymap.filter(({ key }) => key !== "Mod-Enter"), ...cm.historyKeymap])],
    EditorView.contentAttributes.of({ "aria-label": "agent.json", tabindex: "0" }),
    EditorView.domEventHandlers({ beforeinput: typeOver }),
    EditorView.updateListener.of(onUpdate),
    agentId.of(agent),
  ];
  const view = new EditorView({ doc: text, extensions, root, parent: root });
  const onSelection = () => followSelectAll(view);
  addEventListener("selectionchange", onSelection, { capture: true });
  explain();

  return {
    text: () => view.state.doc.toString(),
    setText: (insert) => view.dispatch({ changes: { from: 0, to: view.state.doc.length, insert } }),
    // One at a time, so that each new step sees the ids of those before it.
    add: (list, label) => (adding = adding.catch(() => {}).then(() => addTemplate(view, list, label))),
    suggest() {
      view.focus();
      cm.startCompletion(view);
    },
    // Show problems, each { place, message, severity }, in the text. Returns the line of each.
    mark(problems) {
      const rangeOf = rangeFinder(view.state);
      const diagnostics = problems.map(({ place, message, severity }) => ({ ...rangeOf(place), source: place, message, severity }));
      view.dispatch(cm.setDiagnostics(view.state, diagnostics));
      return diagnostics.map(({ from }) => view.state.doc.lineAt(from).number);
    },
    jumpTo(place) {
      const { from } = rangeFinder(view.state)(place);
      view.dispatch({ selection: { anchor: from }, effects: EditorView.scrollIntoView(from, { y: "center" }) });
      view.focus();
    },
    destroy() {
      clearTimeout(helpTimer);
      removeEventListener("selectionchange", onSelection, { capture: true });
      view.destroy();
    },
  };
}
