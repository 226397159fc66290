// The job form and the output panes.
const MAX_LOG_CHARACTERS = 4_000_000;

// An answer to what was typed a moment ago must not undo what has been picked since.
document.addEventListener("input", (event) => {
  const preview = event.target.closest("#job-form") && document.getElementById("preview");
  if (preview) htmx.trigger(preview, "htmx:abort");
  if (event.target.closest("#job-form")) document.getElementById("forecast")?.replaceChildren();
});

// A placeholder's value is no part of the job until it is filled in, and a new check leaves its field as it is.
document.addEventListener("input", (event) => event.target.matches("[data-answer]") && event.stopPropagation(), true);
Idiomorph.defaults.callbacks.beforeNodeMorphed = (old, fresh) => !(old.matches?.("[data-answer]") && old.id === fresh.id);
document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !event.target.matches("[data-answer]")) return;
  event.preventDefault();
  event.target.closest("li").querySelector('[name="mend"]').click();
});

// Undo would also take back what is typed after "Fix all", so it is offered only until then.
document.addEventListener("input", ({ target }) => {
  if (target.closest("#job-form")) document.querySelector('#mended [name="undo"]')?.remove();
});

// A field's error is about what was sent. Once the field is changed, the preview says whether it is still wrong.
document.addEventListener("input", ({ target, isTrusted }) => {
  if (!isTrusted || !target.matches('#job-form [aria-invalid="true"]') || !document.getElementById("preview")) return;
  target.removeAttribute("aria-invalid");
  target.closest(".field")?.querySelector(".errorlist")?.replaceChildren();
});

document.addEventListener("change", ({ target }) => {
  if (target.dataset.submitWith) target.form.requestSubmit(target.form.elements[target.dataset.submitWith]);
});

// A GPU picked by its memory changes the job, though nothing was typed.
document.addEventListener("htmx:afterSettle", ({ detail }) => {
  if (detail.requestConfig?.elt?.name === "pick") htmx.trigger("#checks", "recheck");
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.target.name !== "gpu_memory") return;
  event.preventDefault();
  event.target.form.elements.pick.click();
});

document.addEventListener("htmx:beforeSwap", (event) => {
  const log = event.target.closest(".log");
  if (!log) return;
  const fromEnd = log.scrollHeight - log.scrollTop;
  const atEnd = fromEnd - log.clientHeight < 30;
  const isEarlier = event.target.matches("button");
  if (atEnd && log.textContent.length > MAX_LOG_CHARACTERS) location.reload();
  // Runs once the swap is done. A reader who has scrolled up is left where they are.
  queueMicrotask(() => {
    if (isEarlier) log.scrollTop = log.scrollHeight - fromEnd;
    else if (atEnd) log.scrollTop = log.scrollHeight;
  });
});

// An image from a shared space is chosen by one click, on the cluster that has it.
document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-choose]");
  for (const [name, value] of new URLSearchParams(button?.dataset.choose)) {
    button.form.elements[name].value = value;
    button.form.elements[name].dispatchEvent(new Event("input", { bubbles: true }));
  }
});

document.addEventListener("input", ({ target }) => {
  if (target.name !== "cluster") return;
  for (const offers of document.querySelectorAll("[data-space-on]")) offers.hidden = offers.dataset.spaceOn !== target.value;
});

// A sweep's results keep their order and their metric in this tab, such as after Back or after a run is stopped.
document.addEventListener("htmx:configRequest", ({ detail }) => {
  const name = `comparison:${location.pathname}`;
  if (detail.elt.matches("#comparison a")) sessionStorage[name] = detail.path;
  else if (detail.elt.id === "comparison-place") detail.path = sessionStorage[name] ?? detail.path;
});
