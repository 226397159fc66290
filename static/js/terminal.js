// The browser's end of workspace/sessions/agent/terminal.py.
import { FitAddon, Terminal } from "../vendor/xterm.min.js";
import { keepConnected } from "./reconnecting.js";

const PIECE = /[^]{1,8192}/gu;
const holder = document.getElementById("console");
const look = getComputedStyle(holder);
const terminal = new Terminal({
  cursorBlink: true,
  fontFamily: look.getPropertyValue("--mono"),
  fontSize: 14,
  lineHeight: 1.15,
  minimumContrastRatio: 4.5,
  scrollback: 5000,
  theme: { background: look.getPropertyValue("--console"), foreground: "#dde2ec" },
});
const fit = new FitAddon();
let socket, isReplaying;

function send(message, to = socket) {
  if (to?.readyState === WebSocket.OPEN) to.send(`${JSON.stringify(message)}\n`);
}

terminal.loadAddon(fit);
terminal.open(holder);
terminal.onResize(({ rows, cols }) => send({ size: [rows, cols] }));
terminal.onData((text) => {
  // Old output may hold questions to the terminal, whose answers would be typed into the shell.
  if (isReplaying && text.startsWith("\x1b")) return;
  for (const [input] of text.matchAll(PIECE)) send({ input });
});
terminal.attachCustomKeyEventHandler((event) => {
  const isCopy = event.ctrlKey && event.shiftKey && event.code === "KeyC";
  const isLeave = event.shiftKey && event.key === "Escape";
  if (event.type === "keydown" && isCopy) navigator.clipboard.writeText(terminal.getSelection());
  if (event.type === "keydown" && isLeave) document.getElementById("read-aloud").focus();
  if (isCopy || isLeave) event.preventDefault();
  return !isCopy && !isLeave;
});
new ResizeObserver(() => fit.fit()).observe(holder);
document.getElementById("read-aloud").addEventListener("change", ({ target }) => {
  terminal.options.screenReaderMode = target.checked;
});
terminal.focus();

keepConnected((own, through) => {
  socket = own;
  let header = "", old;
  own.binaryType = "arraybuffer";
  own.onmessage = ({ data }) => {
    let bytes = new Uint8Array(data);
    if (old === undefined) {
      const end = bytes.indexOf(10);
      header += String.fromCharCode(...bytes.subarray(0, end < 0 ? undefined : end));
      if (end < 0) return;
      [old, bytes, isReplaying] = [Number(header), bytes.subarray(end + 1), true];
      terminal.write("\x1bc");
      send({ size: [terminal.rows, terminal.cols] });
      through();
    }
    terminal.write(bytes, () => {
      old -= bytes.length;
      if (own === socket) isReplaying = old > 0;
      send({ shown: data.byteLength }, own);
    });
  };
});
