import RFB from "../vendor/novnc.min.js";
import { keepConnected } from "./reconnecting.js";

const clipboard = document.getElementById("clipboard");
let screen;

clipboard.addEventListener("input", () => screen?.clipboardPasteFrom(clipboard.value));

keepConnected((socket, through) => {
  screen = new RFB(document.getElementById("console"), socket);
  screen.background = "none";
  screen.resizeSession = screen.scaleViewport = true;
  screen.addEventListener("connect", () => { through(); screen.focus(); });
  screen.addEventListener("clipboard", ({ detail }) => { clipboard.value = detail.text; });
});
