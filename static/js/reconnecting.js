// Keeps a terminal or a desktop connected for as long as its session lasts.
const TRY_LATER = 1013;
const address = location.origin.replace("http", "ws") + location.pathname;

// `connect` is given each new WebSocket, and a function to call when it is through.
export function keepConnected(connect) {
  const notice = document.getElementById("link-down");
  const connecting = notice.textContent;
  let pause = 250;

  function attempt() {
    const { state } = document.getElementById("status").dataset;
    if (state === "ready") {
      const socket = new WebSocket(address);
      socket.addEventListener("close", cut);
      connect(socket, through);
    } else if (state !== "ended") setTimeout(attempt, 250);
  }

  function through() {
    notice.hidden = true;
    pause = 250;
  }

  function cut({ code, reason }) {
    notice.textContent = code === TRY_LATER ? reason : connecting;
    notice.hidden = false;
    fetch("?closed=1", { headers: { "HX-Request": "true" } }).catch(() => {});
    setTimeout(attempt, pause);
    pause = Math.min(pause * 2, 4000);
  }

  attempt();
}
