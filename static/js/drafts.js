// Keeps what is typed into a form until it has been sent, so that leaving the page loses nothing.
// It serves each POST form that has a text area or several text fields, and no password field or data-no-draft.
// Drafts lie in localStorage, encrypted with a key that the portal gives only to their signed-in owner.
const PREFIX = "draft:";
const HOUR = 3_600_000;
const LIFETIME = { unsent: 7 * 24 * HOUR, sent: 12 * HOUR };
const MOST_OFFERED = 3;
const NOT_TYPED = ["hidden", "file", "password", "submit", "button", "reset", "image"];
const TICKED = ["checkbox", "radio"];

const notices = document.getElementById("draft-notices"); // Only on the pages of someone who is signed in.
// The history cannot take a note for a page that a POST drew: Back and Reload would then ask for it with a GET.
const canNote = notices?.dataset.method === "GET";
const [visit] = performance.getEntriesByType("navigation");
const encode = (value) => new TextEncoder().encode(JSON.stringify(value));
const isSame = (one, other) => JSON.stringify(one) === JSON.stringify(other);

// A token that was typed into a command is not kept, not even encrypted.
// The draft of a file stays whole, since saving it would else write over a token that is in the file.
function withoutTokens(form, values) {
  if (form.matches("[data-whole-draft]")) return Object.fromEntries(values);
  const tokens = new RegExp(notices.dataset.tokens, "g");
  const mask = (text) => text.replace(tokens, "$1$2[secret]");
  return Object.fromEntries(values.map(([name, list]) => [name, list.map(mask)]));
}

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

// One person's drafts. A record has a time, marks for "sent" and "accepted", the hash of how its form began, and
// encrypted values. A sent one that was not accepted came back in a page with a form, whose draft has taken its place.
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

  static markSent(name, isAccepted) {
    if (localStorage[name]) localStorage[name] = JSON.stringify({ ...JSON.parse(localStorage[name]), isSent: 1, isAccepted });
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
  const isKept = (field) => field.name && !field.disabled && !field.readOnly && !field.name.startsWith("_");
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

// Resolves to a function that gives the lock back, or to null if another page holds it.
function lock(name) {
  return new Promise((resolve) => {
    navigator.locks.request(name, { ifAvailable: true }, (held) => (held ? new Promise(resolve) : resolve(null)));
  });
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
    const before = history.state?.[this.prefix];
    const isBack = visit.type === "back_forward";
    // Back may fetch the form anew. With its first key it is still the same form, on which the portal acts once.
    if (isBack && before?.once) form.elements._once.value = before.once;
    await this.useName(this.prefix + crypto.randomUUID());
    for (const name of this.earlier) if (name.startsWith(this.prefix)) Store.markSent(name, false);
    const records = Store.records(this.prefix);
    const inOtherTabs = (await navigator.locks.query()).held.map(({ name }) => name);
    const free = records.filter(({ name }) => !inOtherTabs.includes(name));
    // What has been sent comes back only with Back, to the page where it was typed.
    const own = free.find(({ name, isSent }) => name === before?.name && (isBack || !isSent))
      ?? free.find(({ began, isSent }) => began === this.began && (!isSent || (isBack && !canNote)));
    const others = records.filter((record) => record !== own && !record.isSent).slice(0, MOST_OFFERED);
    for (const record of own ? [own, ...others] : others) {
      const draft = await this.store.read(record);
      const now = valuesOf(form);
      const isOwn = record === own && record.began === this.began;
      if (isSame({ ...now, ...draft.values }, now)) {
        if (isOwn) await this.useName(record.name);
      } else if (isOwn && isSame(now, atFirst)) await this.restore(record, draft);
      else this.offer(record, draft, free.includes(record));
    }
  }

  // One page at a time writes to a record. If another has this one, a new one is begun.
  async useName(name) {
    this.unlock?.();
    this.unlock = await lock(name);
    if (!this.unlock) return this.useName(this.prefix + crypto.randomUUID());
    this.name = name;
    const note = { name, once: this.form.elements._once?.value };
    if (canNote) history.replaceState({ ...history.state, [this.prefix]: note }, "");
  }

  async restore(record, draft) {
    await this.useName(record.name);
    this.fill(draft.values);
    const files = this.form.querySelector('[type="file"]');
    this.notice?.remove();
    this.notice = showNotice({ restored: true, kept: true, sent: record.isAccepted, files }, record.at);
    this.notice.querySelector("[data-discard]").addEventListener("click", () => {
      this.fill(this.atFirst);
      localStorage.removeItem(this.name);
      this.notice.remove();
    });
  }

  offer(record, draft, isFree) {
    const notice = showNotice({ offered: true, kept: isFree, open: !isFree, sent: record.isAccepted, differs: record.began !== this.began }, record.at);
    notice.querySelector("[data-restore]").addEventListener("click", () => {
      notice.remove();
      // Under the draft's name, so that anything typed here since stays a draft too.
      this.ready = this.ready.then(() => this.restore(record, draft));
      this.isSaveWaiting = false;
      this.save();
    });
    notice.querySelector("[data-discard]")?.addEventListener("click", () => {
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
      await this.store.write(this.name, this.began, { values: withoutTokens(this.form, changed) }).catch(() => {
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
  if (!isRefused && (redirectCount || responseStatus === 200)) for (const name of last.names) Store.markSent(name, true);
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
  // A page that holds a lock cannot be kept for Back.
  addEventListener("pagehide", () => kept.forEach(({ unlock }) => unlock?.()));
  addEventListener("pageshow", ({ persisted }) => {
    if (!persisted) return;
    sessionStorage.removeItem("submitted");
    openStore(forms, true);
    for (const each of kept) each.ready = each.ready.then(() => each.store && each.useName(each.name));
  });
}

document.addEventListener("DOMContentLoaded", start);
