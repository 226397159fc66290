// Keeps what is typed into a form until it has been sent, so that leaving the page loses nothing.
// It serves each POST form that has a text area or several text fields, and no password field or data-no-draft.
// Drafts lie in localStorage, encrypted with a key that the portal gives only to their signed-in owner.
const PREFIX = "draft:";
const HOUR = 3_600_000;
const LIFETIME = { unsent: 7 * 24 * HOUR, sent: 12 * HOUR };
const MOST_OFFERED = 3;
const NEVER_KEPT = /^(_|csrfmiddlewaretoken$)|password|secret|token/i;
const NOT_TYPED = ["hidden", "file", "password", "submit", "button", "reset", "image"];
const TICKED = ["checkbox", "radio"];
// Each pattern's first group is what comes before the secret.
const SECRETS = [
  /()-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY[\s\S]*?(?:-----END [A-Z0-9 ]{0,30}-----|$)/g,
  /()PuTTY-User-Key-File[\s\S]*/g,
  /()\b(?:gpp_|whsec_|hf_|gh[pousr]_|github_pat_|glpat-|nvapi-|sk-|xox[abp]-|AKIA|eyJ)[\w+/=.-]{16,}/g,
  /(^|[^\w+/])(?=[A-Za-z+/]{0,59}\d)(?=[a-z\d+/]{0,59}[A-Z])[A-Za-z\d+/]{60,}=*(?:\r?\n[A-Za-z\d+/]+=*$)*/gm,
  /(:\/\/[^\s/:@]{0,100}:)[^\s/@$][^\s/@]{0,200}(?=@)/g,
  /(\b(?:Bearer|Basic) +)(?=[\w+/=.-]{0,40}\d)[\w+/=.-]{8,}/g,
  /((?:pass(?:word|wd|phrase)|secret|token|(?:api|access|secret)[_-]?key)["']?[ \t]{0,9}[=:][ \t]{0,9}(["']))(?![$<[{])[^"'\n]{4,}/gi,
  /((?:PASS(?:WORD|WD|PHRASE)?|SECRET|TOKEN|_KEY)(?:=|[ \t]{0,9}[=:] ))(?![$"'])[^\s(]+(?!\S)/g,
  /(--?(?:password|passwd|secret|token|api[_-]?key)[= ]["']?|\bpassword(?: is|:| ?=) ?|\bwandb login )(?![$-])[^\s("']+(?![^\s"'])/gi,
];

const notices = document.getElementById("draft-notices"); // Only on the pages of someone who is signed in.
const [visit] = performance.getEntriesByType("navigation");
const encode = (value) => new TextEncoder().encode(JSON.stringify(value));
const isSame = (one, other) => JSON.stringify(one) === JSON.stringify(other);

function toBase64(buffer) {
  const bytes = new Uint8Array(buffer);
  let text = "";
  for (let at = 0; at < bytes.length; at += 8192) text += String.fromCharCode(...bytes.subarray(at, at + 8192));
  return btoa(text);
}
const fromBase64 = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));

// Back can show a page again, with all that was typed in it, after its owner has signed out. It is then loaded anew.
async function openStore(forms, isBack) {
  if (isBack) for (const form of forms) form.hidden = true;
  const response = await fetch(notices.dataset.keyUrl, { redirect: "manual" }).catch(() => null);
  const answer = response?.ok ? await response.json() : null;
  const isSignedOut = response?.type === "opaqueredirect";
  const isAnothers = isSignedOut || (answer && answer.user !== notices.dataset.user);
  if (isBack && isAnothers) location.replace(location.pathname + location.search);
  else if (isBack) for (const form of forms) form.hidden = false;
  return answer && !isAnothers ? Store.open(answer.key) : null;
}

// One person's drafts. A record has a time, a mark for "sent", the hash of how its form began, and encrypted values.
class Store {
  static async open(secret) {
    const raw = await crypto.subtle.digest("SHA-256", encode(["encrypt", secret]));
    const key = await crypto.subtle.importKey("raw", raw, "AES-GCM", false, ["encrypt", "decrypt"]);
    return Object.assign(new Store(), { secret, key });
  }

  static records(prefix = PREFIX) {
    const names = Object.keys(localStorage).filter((name) => name.startsWith(prefix));
    return names.map((name) => ({ ...JSON.parse(localStorage[name]), name })).sort((one, other) => other.at - one.at);
  }

  static remove(isMeant) {
    for (const record of Store.records().filter(isMeant)) localStorage.removeItem(record.name);
  }

  static markSent(name) {
    if (localStorage[name]) localStorage[name] = JSON.stringify({ ...JSON.parse(localStorage[name]), isSent: 1 });
  }

  async hash(value) {
    return toBase64(await crypto.subtle.digest("SHA-256", encode([this.secret, value])));
  }

  async write(name, began, draft) {
    const iv = crypto.getRandomValues(new Uint8Array(12));
    const sealed = toBase64(await crypto.subtle.encrypt({ name: "AES-GCM", iv }, this.key, encode(draft)));
    const record = JSON.stringify({ at: Date.now(), isSent: 0, began, iv: toBase64(iv), sealed });
    try {
      localStorage[name] = record;
    } catch {
      Store.remove(({ isSent }) => isSent);
      localStorage[name] = record;
    }
  }

  async read({ iv, sealed }) {
    const plain = await crypto.subtle.decrypt({ name: "AES-GCM", iv: fromBase64(iv) }, this.key, fromBase64(sealed));
    return JSON.parse(new TextDecoder().decode(plain));
  }
}

function fieldsOf(form) {
  const isKept = (field) => field.name && !field.disabled && !field.readOnly && !NEVER_KEPT.test(field.name);
  const isTyped = (field) => "editorText" in field || (field.matches("input, select, textarea") && !NOT_TYPED.includes(field.type));
  return [...form.elements].filter((field) => isKept(field) && isTyped(field));
}

function wantsDrafts(form) {
  if (form.matches("[data-no-draft]") || form.querySelector('[type="password"], [data-no-draft]')) return false;
  const texts = fieldsOf(form).filter((field) => !TICKED.includes(field.type) && !field.matches("select"));
  return texts.length > 1 || texts.some((field) => "editorText" in field || field.matches("textarea"));
}

function valuesOf(form) {
  const values = {};
  for (const field of fieldsOf(form)) {
    const list = (values[field.name] ??= []);
    if (field.matches("select")) list.push(...[...field.selectedOptions].map(({ value }) => value));
    else if (field.checked || !TICKED.includes(field.type)) list.push(field.editorText ?? field.value);
  }
  return values;
}

// Returns whether the form has such a field, and offers these values.
function setValues(form, name, values) {
  const fields = fieldsOf(form).filter((field) => field.name === name);
  const [first] = fields;
  if (!first) return false;
  const options = first.matches("select") ? [...first.options] : TICKED.includes(first.type) ? fields : null;
  if (options && !values.every((value) => options.some((option) => option.value === value))) return false;
  if (options) for (const option of options) option[first.matches("select") ? "selected" : "checked"] = values.includes(option.value);
  else fields.forEach((field, index) => { field["editorText" in field ? "editorText" : "value"] = values[index] ?? ""; });
  first.closest("details")?.setAttribute("open", "");
  first.dispatchEvent(new Event("input", { bubbles: true }));
  return true;
}

function withoutSecrets(values) {
  const censor = (text) => SECRETS.reduce((rest, pattern) => rest.replace(pattern, "$1[not kept]"), text);
  const kept = Object.fromEntries(Object.entries(values).map(([name, texts]) => [name, texts.map(censor)]));
  return { values: kept, isCensored: !isSame(kept, values) };
}

function showNotice(facts, at) {
  const notice = notices.content.firstElementChild.cloneNode(true);
  for (const part of notice.querySelectorAll("[data-if]")) if (!facts[part.dataset.if]) part.remove();
  notice.querySelector("time")?.setAttribute("datetime", new Date(at).toISOString());
  notices.before(notice);
  showLocalTimes();
  return notice;
}

class KeptForm {
  // A page that a POST drew begins with what was typed before it, which is all unsaved. `earlier` names those drafts.
  constructor(form, opening, earlier) {
    Object.assign(this, { form, earlier, atFirst: valuesOf(form), waiting: {} });
    form.setAttribute("autocomplete", "off"); // Else the browser keeps its own copy, for whoever presses Back.
    this.ready = this.start(opening);
    form.addEventListener("input", ({ isTrusted }) => {
      if (this.isFilling) return;
      if (isTrusted) this.waiting = {};
      this.save();
    });
    // The choices in one field can depend on another, and then arrive from the server a moment later.
    form.addEventListener("htmx:afterSettle", () => this.fill(this.waiting));
  }

  async start(opening) {
    const { form, atFirst } = this;
    this.store = await opening;
    if (!this.store) return;
    const target = new URL(form.getAttribute("action") ?? "", location.href);
    const identity = [target.pathname, target.search, form.getAttribute("id") ?? Object.keys(atFirst)[0]];
    this.prefix = `${PREFIX}${await this.store.hash(identity)}:`;
    this.began = await this.store.hash(atFirst);
    this.name = this.prefix + crypto.randomUUID();
    for (const name of this.earlier) if (name.startsWith(this.prefix)) Store.markSent(name); // This page takes its place.
    const records = Store.records(this.prefix);
    const fitting = records.filter(({ began }) => began === this.began);
    // What has been sent comes back only with Back.
    const own = visit.type === "back_forward" ? (fitting[0] ?? records[0]) : fitting.find(({ isSent }) => !isSent);
    const others = records.filter((record) => record !== own && !record.isSent).slice(0, MOST_OFFERED);
    for (const record of own ? [own, ...others] : others) {
      const draft = await this.store.read(record);
      const now = valuesOf(form);
      const isOwn = record === own && record.began === this.began;
      if (isSame({ ...now, ...draft.values }, now)) {
        if (isOwn) this.name = record.name;
      } else if (isOwn && !draft.isCensored && isSame(now, atFirst)) this.restore(record, draft);
      else this.offer(record, draft);
    }
  }

  restore(record, draft) {
    this.name = record.name;
    this.fill(draft.values);
    const files = this.form.querySelector('[type="file"]');
    this.notice?.remove();
    this.notice = showNotice({ restored: true, kept: true, censored: draft.isCensored, files }, record.at);
    this.notice.querySelector("[data-discard]").addEventListener("click", () => {
      this.fill(this.atFirst);
      localStorage.removeItem(this.name);
      this.notice.remove();
    });
  }

  offer(record, draft) {
    const notice = showNotice({ offered: true, kept: true, differs: record.began !== this.began, censored: draft.isCensored }, record.at);
    notice.querySelector("[data-restore]").addEventListener("click", () => {
      notice.remove();
      this.restore(record, draft); // Under the draft's name, so that anything typed here since stays a draft too.
      this.save();
    });
    notice.querySelector("[data-discard]").addEventListener("click", () => {
      localStorage.removeItem(record.name);
      notice.remove();
    });
  }

  fill(values) {
    if (!Object.keys(values).length) return;
    const now = valuesOf(this.form);
    this.isFilling = true;
    const unset = Object.entries(values).filter(([name, list]) => !isSame(list, now[name]) && !setValues(this.form, name, list));
    this.waiting = Object.fromEntries(unset);
    this.isFilling = false;
  }

  // Saves follow one another, and one that is waiting takes in all that is typed meanwhile.
  save() {
    if (this.isSaveWaiting) return;
    this.isSaveWaiting = true;
    this.ready = this.ready.then(async () => {
      this.isSaveWaiting = false;
      if (!this.store) return;
      const entries = Object.entries({ ...valuesOf(this.form), ...this.waiting });
      const changed = entries.filter(([name, list]) => this.earlier.length || !isSame(list, this.atFirst[name]));
      if (!changed.length) return localStorage.removeItem(this.name);
      await this.store.write(this.name, this.began, withoutSecrets(Object.fromEntries(changed))).catch(() => {
        this.warning ??= showNotice({ full: true });
      });
    });
  }
}

// Marks the drafts that were last submitted in this tab as sent, if this page shows that they were accepted.
// If it shows a form instead, for a fault or another tab of the job form, it returns their names.
function settleLastSubmit(hasForms) {
  const last = JSON.parse(sessionStorage.submitted ?? "null");
  sessionStorage.removeItem("submitted");
  const { type, redirectCount, responseStatus } = visit;
  if (!last || !notices || type !== "navigate" || document.referrer !== last.page) return [];
  if (!redirectCount && hasForms) return last.names;
  const isRefused = document.querySelector('main > .notice.error[role="status"]'); // A view's error message.
  if (!isRefused && (redirectCount || responseStatus === 200)) last.names.forEach(Store.markSent);
  return [];
}

function start() {
  Store.remove(({ at, isSent }) => Date.now() - at > LIFETIME[isSent ? "sent" : "unsent"]);
  const forms = notices && crypto.subtle ? [...document.querySelectorAll('form[method="post"]')].filter(wantsDrafts) : [];
  const earlier = settleLastSubmit(forms.length > 0);
  if (!forms.length) return;
  const opening = openStore(forms, visit.type === "back_forward");
  const kept = forms.map((form) => new KeptForm(form, opening, forms.length === 1 ? earlier : []));
  for (const each of kept) if (each.earlier.length) each.save();

  addEventListener("submit", ({ target, defaultPrevented }) => {
    const sent = kept.find(({ form }) => form === target);
    // The last keystroke may still be on its way into the store.
    sent?.ready.then(() => {
      if (defaultPrevented || !localStorage[sent.name]) return;
      sessionStorage.submitted = JSON.stringify({ names: [...earlier, sent.name], page: location.href.split("#")[0] });
    });
  });
  // The page is still here, so that submit was a download.
  addEventListener("click", ({ target }) => target.closest("a") && sessionStorage.removeItem("submitted"));
  addEventListener("pageshow", ({ persisted }) => {
    if (!persisted) return;
    sessionStorage.removeItem("submitted");
    openStore(forms, true);
  });
}

document.addEventListener("DOMContentLoaded", start);
