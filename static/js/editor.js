// Puts CodeMirror in place of each textarea marked data-editor. The form works without it too.
function showInvisible(code) {
  const textContent = code === 13 ? "CR" : `U+${code.toString(16).toUpperCase().padStart(4, "0")}`;
  return Object.assign(document.createElement("span"), { className: "invisible-character", textContent });
}

function startEditor(area) {
  const { EditorState, EditorView, keymap, StreamLanguage } = CodeMirror;
  const label = area.labels[0];
  label.id = `${area.id}-label`;
  const exact = Object.assign(document.createElement("input"), { type: "hidden", name: `${area.name}_exact` });
  const language = CodeMirror[area.dataset.language];
  const editor = new EditorView({
    doc: area.dataset.exact ? JSON.parse(area.dataset.exact) : area.value,
    extensions: [
      // A carriage return is kept, and shown, so that the checks see the file as it is.
      EditorState.lineSeparator.of("\n"),
      CodeMirror.highlightSpecialChars({ addSpecialChars: /[\u00a0\u202f]/, render: showInvisible }),
      CodeMirror.lineNumbers(),
      CodeMirror.lintGutter(),
      CodeMirror.history(),
      CodeMirror.syntaxHighlighting(CodeMirror.classHighlighter),
      language ? StreamLanguage.define(language) : [],
      keymap.of([...CodeMirror.defaultKeymap, ...CodeMirror.historyKeymap]),
      EditorView.lineWrapping,
      EditorView.cspNonce.of(document.querySelector('meta[name="csp-nonce"]').content),
      EditorView.contentAttributes.of({ "aria-labelledby": label.id, tabindex: "0" }),
      EditorView.updateListener.of(({ docChanged, state }) => {
        if (!docChanged) return;
        exact.value = JSON.stringify(state.doc.toString());
        exact.dispatchEvent(new Event("input", { bubbles: true }));
      }),
    ],
  });
  exact.value = JSON.stringify(editor.state.doc.toString());
  // Drafts read and write the text as they do a textarea's, through this field.
  Object.defineProperty(exact, "editorText", {
    get: () => editor.state.doc.toString(),
    set: (insert) => editor.dispatch({ changes: { from: 0, to: editor.state.doc.length, insert } }),
  });
  const atFirst = exact.value;
  const form = area.form;
  area.replaceWith(editor.dom, exact);
  label.addEventListener("click", () => editor.focus());

  let isSent = false;
  form.addEventListener("submit", () => { isSent = true; });
  addEventListener("beforeunload", (event) => {
    if (!isSent && exact.value !== atFirst) event.preventDefault();
  });

  function markProblems() {
    const text = editor.state.doc;
    const marks = [...document.querySelectorAll("#checks [data-line]")].map((item) => {
      const { from, to } = text.line(Math.min(Number(item.dataset.line), text.lines));
      const severity = item.dataset.severity === "note" ? "info" : item.dataset.severity;
      return { from, to, severity, message: item.querySelector("[data-message]").textContent };
    });
    editor.dispatch(CodeMirror.setDiagnostics(editor.state, marks));
  }
  markProblems();
  document.getElementById("checks")?.addEventListener("htmx:afterSettle", markProblems);
}

for (const area of document.querySelectorAll("textarea[data-editor]")) startEditor(area);
