// One list picks an environment. It fills in the form's two fields for its kind and its name or path.
const list = document.getElementById("environment-list");
const fields = document.getElementById("environment-fields");
const { environment, environment_kind: kind, modules } = list.form.elements;
let isSetting = false;

function set(field, value) {
  if (field.value === value || field.disabled) return;
  isSetting = true;
  field.value = value;
  field.dispatchEvent(new Event("input", { bubbles: true }));
  isSetting = false;
}

// A link, a draft or a template may have filled in the fields, perhaps with the wrong kind for a path.
function showChoice() {
  const typed = environment.value.trim().replace(/(\/bin\/activate|\/)$/, "");
  const isMeant = ({ value, dataset }) => dataset.kind && (value === typed || (dataset.reference === typed && dataset.kind === kind.value));
  const known = [...list.options].find(isMeant);
  const isBeingTyped = fields.contains(document.activeElement);
  if (known) set(kind, known.dataset.kind);
  list.value = known ? known.value : typed || isBeingTyped ? "other" : "";
  fields.hidden = list.value !== "other" && !isBeingTyped && !fields.querySelector(".errorlist");
}

list.addEventListener("input", () => {
  const { value, dataset } = list.selectedOptions[0];
  fields.hidden = value !== "other";
  if (value === "other") return environment.focus();
  set(environment, dataset.reference ?? "");
  if (dataset.kind) set(kind, dataset.kind);
  // Where conda itself is in a module, its environments need that.
  if (dataset.module && !/conda|forge/i.test(modules.value)) set(modules, `${modules.value} ${dataset.module}`.trim());
});

list.form.addEventListener("input", ({ target }) => {
  if (!isSetting && (target === environment || target === kind)) showChoice();
  const source = document.querySelector("[data-suggestions]");
  if (target.name === "cluster" && source) htmx.trigger(source, "reload");
});
document.getElementById("suggestions").addEventListener("htmx:afterSwap", ({ currentTarget }) => {
  const options = currentTarget.querySelector("template");
  const isTyping = list.value === "other" && !environment.value;
  if (options) list.replaceChildren(options.content.cloneNode(true));
  if (isTyping) list.value = "other";
  else showChoice();
});
showChoice();
