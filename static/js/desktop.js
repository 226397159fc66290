import RFB from "../vendor/novnc.min.js";
import { address, keepConnected } from "./reconnecting.js";

const clipboard = document.getElementById("clipboard");
let screen;

clipboard.addEventListener("input", () => screen?.clipboardPasteFrom(clipboard.value));

keepConnected((through, cut) => {
  screen = new RFB(document.getElementById("console"), address);
  screen.background = "none";
  screen.resizeSession = screen.scaleViewport = true;
  screen.addEventListener("connect", () => { through(); screen.focus(); });
  screen.addEventListener("disconnect", cut);
  screen.addEventListener("clipboard", ({ detail }) => { clipboard.value = detail.text; });
});
