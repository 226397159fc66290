// Sends files in pieces, so that neither the browser nor the portal ever holds a whole one.
const zone = document.getElementById("uploader");
const [bar, stop] = zone.querySelector("[data-progress]").children;
const news = zone.querySelector('[role="status"]');
const faults = zone.querySelector(".errorlist");
const AT_ONCE = 3;
const PAUSES = [1000, 3000, 8000];
let batch = null;

async function post(query, body) {
  for (const pause of [...PAUSES, null]) {
    let message = zone.dataset.lost;
    try {
      const headers = { "X-CSRFToken": zone.dataset.token, "Content-Type": "application/octet-stream" };
      const response = await fetch(`${zone.dataset.url}&${new URLSearchParams(query)}`, { method: "POST", headers, body });
      const answer = await response.json();
      if (response.status < 500) return { status: response.status, ...answer };
      message = answer.message;
    } catch {
      // The network, or a proxy's error page. The piece is sent again.
    }
    if (pause === null || batch.isStopped) return { status: 503, message };
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

// An item with no file is an empty folder.
async function send({ file, name }) {
  const token = [...crypto.getRandomValues(new Uint8Array(16))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
  if (!file) {
    const answer = await post({ name, token, size: 0, offset: 0, is_folder: true });
    if (answer.status !== 200) throw new Error(answer.message);
    return;
  }
  if (file.size > Number(zone.dataset.most)) throw new Error(zone.dataset.tooLarge);
  const query = { name, token, size: file.size };
  for (let offset = 0; ; ) {
    const piece = file.slice(offset, offset + Number(zone.dataset.piece));
    const replace = batch.replace === true;
    const answer = batch.isStopped ? {} : await post({ ...query, offset, replace }, piece);
    if (answer.status === 409 && (batch.replace ??= confirm(`${answer.message} ${zone.dataset.replace}`))) continue;
    if (answer.status !== 200) {
      if (offset) await post({ ...query, offset, abandon: true });
      if (batch.isStopped) return;
      throw new Error(answer.message);
    }
    offset += piece.size;
    bar.value += piece.size;
    news.textContent = `${Math.floor(bar.position * 100)} % · ${name}`;
    if (offset < file.size) continue;
    if (zone.dataset.fills) document.getElementById(zone.dataset.fills).value = answer.path;
    return;
  }
}

function report(textContent) {
  faults.append(Object.assign(document.createElement("li"), { textContent }));
}

async function work() {
  while (batch.waiting.length && !batch.isStopped) {
    const next = batch.waiting.pop();
    await send(next).catch((error) => {
      report(`${next.name}: ${error.message}`);
    });
  }
}

async function upload(items, whenDone = zone.dataset.done) {
  const bytes = items.reduce((sum, { file }) => sum + (file?.size ?? 0), 0);
  if (batch) {
    batch.waiting = items.reverse().concat(batch.waiting);
    bar.max += bytes;
    return;
  }
  batch = { waiting: items.reverse() };
  faults.replaceChildren();
  Object.assign(bar, { max: bytes || 1, value: 0 });
  bar.parentElement.hidden = false;
  await Promise.all(Array.from({ length: AT_ONCE }, work));
  bar.parentElement.hidden = true;
  news.textContent = batch.isStopped ? zone.dataset.stopped : faults.children.length ? "" : whenDone;
  batch = null;
  if (!zone.dataset.fills) htmx.ajax("GET", location.href, { target: "#listing", select: "#listing", swap: "outerHTML" });
}

async function* dropped(entry) {
  if (entry.isFile) {
    yield { file: await new Promise((...ends) => entry.file(...ends)), name: entry.fullPath.slice(1) };
    return;
  }
  const reader = entry.createReader();
  let isEmpty = true;
  for (let some; (some = await new Promise((...ends) => reader.readEntries(...ends))).length; ) {
    isEmpty = false;
    for (const inner of some) yield* dropped(inner);
  }
  if (isEmpty) yield { name: entry.fullPath.slice(1) };
}

async function* picked(handle, name) {
  if (handle.kind === "file") {
    yield { file: await handle.getFile(), name };
    return;
  }
  let isEmpty = true;
  for await (const inner of handle.values()) {
    isEmpty = false;
    yield* picked(inner, `${name}/${inner.name}`);
  }
  if (isEmpty) yield { name };
}

// A file input never tells of an empty folder, so the browser's folder picker is used where there is one.
zone.querySelector("[webkitdirectory]")?.addEventListener("click", async (event) => {
  if (!window.showDirectoryPicker) return;
  event.preventDefault();
  try {
    const folder = await showDirectoryPicker();
    upload(await Array.fromAsync(picked(folder, folder.name)));
  } catch (error) {
    if (error.name !== "AbortError") report(error.message);
  }
});

stop.addEventListener("click", () => { batch.isStopped = true; });
addEventListener("beforeunload", (event) => { if (batch) event.preventDefault(); });

zone.addEventListener("change", ({ target }) => {
  const items = [...target.files].map((file) => ({ file, name: file.webkitRelativePath || file.name }));
  upload(items, target.webkitdirectory ? zone.dataset.doneWithoutEmpty : zone.dataset.done);
  target.value = "";
});

for (const kind of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(kind, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    zone.classList.toggle("over", kind === "dragover");
  });
}

document.addEventListener("drop", async ({ dataTransfer }) => {
  // The list is gone once this handler first waits.
  const roots = [...dataTransfer.items].filter(({ kind }) => kind === "file").map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  const items = [];
  for (const [entry, file] of roots) {
    if (entry) for await (const item of dropped(entry)) items.push(item);
    else items.push({ file, name: file.name });
  }
  if (items.length) upload(items);
});
