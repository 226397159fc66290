// The job form and the output panes.
const MAX_LOG_CHARACTERS = 4_000_000;

// An answer to what was typed a moment ago must not undo what has been picked since.
document.addEventListener("input", (event) => {
  const preview = event.target.closest("#job-form") && document.getElementById("preview");
  if (preview) htmx.trigger(preview, "htmx:abort");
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
