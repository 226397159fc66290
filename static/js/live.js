// Keeps the live parts of a page true: the server says which are outdated, and htmx fetches those.
// docs/live-pages.md describes the messages.
const SIGNED_OUT = 4401;
const REST = 500, REST_AFTER_FAILURE = 5000, LONGEST_PAUSE = 8000, LONGEST_SILENCE = 60_000; // In milliseconds.
const offline = document.getElementById("offline");
const resting = new Set(); // The parts that are being fetched, or just have been.
const times = {};
const markers = () => [...document.querySelectorAll("[data-live]")];
const partOf = (marker) => marker.closest('[hx-trigger*="outdated"]');
let socket = null, timer, pause = REST;
// A page from the history may be old, and then says nothing of the server's clock.
const [arrival] = performance.getEntriesByType("navigation");
let serverAhead = arrival.type === "back_forward" ? 0 : document.body.dataset.now - performance.timeOrigin - arrival.responseStart;

function watch() {
  if (document.hidden || !markers().length) return disconnect();
  if (!socket) return connect();
  const tokens = markers().filter((marker) => !resting.has(partOf(marker))).map((marker) => marker.dataset.live);
  if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify({ watch: tokens }));
}

function connect() {
  socket = new WebSocket(`${location.origin.replace("http", "ws")}/live/`);
  socket.onopen = watch;
  socket.onmessage = ({ data }) => hear(JSON.parse(data));
  socket.onclose = ({ code }) => (code === SIGNED_OUT ? leave() : reconnect());
  expectNews();
}

function disconnect() {
  clearTimeout(timer);
  if (socket) socket.onclose = socket.onmessage = socket.onopen = null;
  socket?.close();
  socket = null;
}

function reconnect() {
  disconnect();
  if (pause > REST) offline.hidden = false;
  timer = setTimeout(watch, pause * (0.5 + Math.random())); // After a restart, not all come back at once.
  pause = Math.min(2 * pause, LONGEST_PAUSE);
}

function expectNews() {
  clearTimeout(timer);
  timer = setTimeout(reconnect, LONGEST_SILENCE);
}

// The server decides what is shown instead. A reload would send a form again.
const leave = () => location.replace(location.pathname + location.search);

function hear(news) {
  if (pause > REST) offline.hidden = true;
  pause = REST;
  serverAhead = news.now - Date.now();
  Object.assign(times, news.times);
  expectNews();
  count();
  const parts = markers().filter((marker) => news.outdated.includes(marker.dataset.live)).map(partOf);
  for (const part of parts) if (!resting.has(part)) part.dispatchEvent(new Event("outdated"));
  // Another script may have called a fetch off.
  if (parts.some((part) => !resting.has(part))) setTimeout(watch, REST_AFTER_FAILURE);
}

document.addEventListener("htmx:beforeSend", ({ detail: { elt, xhr } }) => {
  resting.add(elt);
  xhr.addEventListener("loadend", () => setTimeout(() => {
    resting.delete(elt);
    watch();
  }, xhr.status === 200 ? REST : REST_AFTER_FAILURE));
});

// A part that its viewer may no longer see is refused, or leads to another page. So is a form from an earlier sign-in.
document.addEventListener("htmx:beforeOnLoad", (event) => {
  const { xhr, requestConfig } = event.detail;
  if (requestConfig.triggeringEvent?.type !== "outdated") return;
  const isElsewhere = new URL(xhr.responseURL).pathname !== new URL(requestConfig.path, location).pathname;
  if (!isElsewhere && xhr.status !== 403 && xhr.status !== 404) return;
  event.preventDefault();
  if (event.detail.elt.id) leave();
  else delete event.detail.elt.dataset.live; // The part around it has the say.
});

const inUnit = (count, unit) => count.toLocaleString("en", { style: "unit", unit, unitDisplay: "long" });

function sayAge(seconds) {
  if (seconds < 120) return `${seconds} s`;
  const [length, unit] = [[86400, "day"], [3600, "hour"], [60, "minute"]].find(([length]) => seconds >= length);
  return inUnit(Math.floor(seconds / length), unit);
}

// The two largest units, as `jobs.amounts.format_duration` has them.
function sayTime(seconds) {
  const counts = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const words = [inUnit(counts[0], "day"), `${counts[1]} h`, `${counts[2]} min`, `${counts[3]} s`];
  const first = counts.findIndex(Boolean);
  return first < 0 ? words[3] : words.filter((_words, index) => counts[index] && index < first + 2).join(" ");
}

function count() {
  if (document.hidden) return;
  const now = Date.now() + serverAhead;
  for (const element of document.querySelectorAll("[data-age], [data-since], [data-until]")) {
    const { age, renewedBy, since, until } = element.dataset;
    const start = age ? Math.max(age, times[renewedBy] ?? 0) : since;
    const seconds = Math.max(Math.floor((until ? until - now : now - start) / 1000), 0);
    const text = age ? sayAge(seconds) : sayTime(seconds);
    if (element.matches("progress")) element.value = seconds;
    else if (element.textContent !== text) element.textContent = text;
  }
}

document.addEventListener("htmx:afterSwap", count);
document.addEventListener("visibilitychange", () => { watch(); count(); });
setInterval(count, 1000);
watch();
