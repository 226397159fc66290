// What the pages that talk to a learning platform need.
const ASK_MILLISECONDS = 2000;
const GIVE_UP_MILLISECONDS = 3600_000;

document.querySelector("[data-send-at-once]")?.submit();

if (document.querySelector("[data-registered]")) {
  (window.opener ?? window.parent).postMessage({ subject: "org.imsglobal.lti.close" }, "*");
}

// A deep link is chosen in the new window, but the platform waits for it in this frame.
const button = document.querySelector("[data-relay]");
button?.addEventListener("click", async () => {
  for (const began = Date.now(); Date.now() - began < GIVE_UP_MILLISECONDS;) {
    await new Promise((resolve) => setTimeout(resolve, ASK_MILLISECONDS));
    const answer = await fetch(button.dataset.relay).catch(() => null);
    if (answer?.status !== 200) continue;
    const { url, token } = await answer.json();
    if (url) {
      const form = Object.assign(document.createElement("form"), { method: "post", action: url });
      form.append(Object.assign(document.createElement("input"), { type: "hidden", name: "JWT", value: token }));
      document.body.appendChild(form).submit();
    }
    return;
  }
}, { once: true });
