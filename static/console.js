import { keepBannerCurrent, watchDismissals } from "./banner.js";
import { drawCharts, watchPointer } from "./charts.js";
import { ignoreDoubleClicks, keepTyping, suggestLines } from "./forms.js";
import { keepLive } from "./live.js";
import { keepPreviewing } from "./preview.js";
import { localiseTimes } from "./times.js";

drawCharts();
watchPointer();
localiseTimes(document);
watchDismissals();
ignoreDoubleClicks();

// A notice is about what has just been done, so a reload or a shared link must not repeat it.
const address = new URL(location.href);
if (address.searchParams.has("notice")) {
  address.searchParams.delete("notice");
  history.replaceState(history.state, "", address);
}

// A page that came from a POST names the address that a reload or Back should fetch instead.
const refetched = document.querySelector("[data-address]")?.getAttribute("data-address");
if (refetched && refetched !== location.pathname) history.replaceState(history.state, "", refetched);

const liveness = document.getElementById("liveness");
if (liveness) keepLive(liveness, drawCharts);
else keepBannerCurrent();

// Back may show the browser's frozen copy of a page. Only a live one catches up by itself.
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  document.getElementById("notice")?.remove();
  if (liveness) return;
  history.replaceState({ ...history.state, isReturn: true }, "");
  location.reload();
});

const form = document.getElementById("item");
if (form instanceof HTMLFormElement) {
  keepPreviewing(form);
  for (const area of form.querySelectorAll("textarea")) {
    if (area.dataset.list && !area.matches(":disabled")) suggestLines(area);
  }
}

const kept = document.querySelector("form[data-keep]");
if (kept instanceof HTMLFormElement) keepTyping(kept);

document.addEventListener("click", async ({ target }) => {
  if (!(target instanceof HTMLElement) || !target.matches("[data-copy]")) return;
  const code = target.previousElementSibling;
  if (!code) return;
  // Without TLS a remote page has no clipboard, and the selection is left for the keyboard.
  getSelection()?.selectAllChildren(code);
  if (!isSecureContext) return;
  await navigator.clipboard.writeText(code.textContent ?? "");
  target.textContent = "Copied";
});
