// Keeps a terminal or a desktop connected for as long as its session lasts.
export const address = location.origin.replace("http", "ws") + location.pathname;

// `connect` is given two functions, to call when it is through and when it has been cut.
export function keepConnected(connect) {
  const notice = document.getElementById("link-down");
  let pause = 250;

  function attempt() {
    const { state } = document.getElementById("status").dataset;
    notice.hidden = state === "ended";
    if (state === "ready") connect(through, cut);
    else if (state !== "ended") setTimeout(attempt, 250);
  }

  function through() {
    notice.hidden = true;
    pause = 250;
  }

  function cut() {
    notice.hidden = false;
    fetch("?closed=1", { headers: { "HX-Request": "true" } }).catch(() => {});
    setTimeout(attempt, pause);
    pause = Math.min(pause * 2, 4000);
  }

  attempt();
}
