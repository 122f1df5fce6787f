// Each event about the page's subject makes it fetch itself and take over its `data-live` parts,
// so the server's templates are the only place where data becomes markup.

import { hideDismissed, lookAtBanner } from "./banner.js";
import { morph } from "./morph.js";
import { heldRow, isClicking, keepInPlace, watchPresses } from "./pointer.js";
import { localiseTimes } from "./times.js";

const STALE_AFTER_MS = 4000;
const LABELS = {
  live: "Live",
  held: "Live, in a fixed order while you point",
  stale: "Stale: no word from the server",
};

/**
 * @param {HTMLElement} status says whether the page is live; its data says what about, and how often
 * @param {() => void} afterUpdate
 */
export function keepLive(status, afterUpdate) {
  const everyMs = Number(status.dataset.everyMs ?? 1000);
  const subject = status.dataset.match ? `&match=${encodeURIComponent(status.dataset.match)}` : "";
  // A browser has six connections for all its tabs. So only the page that was last in use holds a
  // stream; others that are visible poll, and hidden ones rest.
  const tabs = new BroadcastChannel("outweir-stream");
  /** @type {EventSource | undefined} */
  let events;
  /** @type {Document | undefined} a fresh copy of the page that waits for a click to land */
  let waiting;
  let claimed = 0;
  let heard = 0;
  let fetched = 0;
  let updated = Date.now();
  let isFetching = false;
  let isWantedAgain = false;
  let isLooking = false;

  /** @param {keyof LABELS} state */
  function show(state) {
    if (status.textContent === LABELS[state]) return;
    status.className = `liveness ${state === "stale" ? "stale" : "live"}`;
    status.textContent = LABELS[state];
  }

  function update() {
    const fresh = waiting;
    if (!fresh || isClicking()) return;
    waiting = undefined;
    const row = heldRow();
    const focused = document.activeElement;
    const table = focused?.closest(".scroll");
    keepInPlace(row, () => {
      for (const part of document.querySelectorAll("[data-live]")) {
        const replacement = fresh.getElementById(part.id);
        if (replacement) morph(part, replacement, row);
      }
      hideDismissed();
      afterUpdate();
    });
    // The keyboard goes on from the table if its row has gone.
    if (table instanceof HTMLElement && !focused?.isConnected) table.focus({ preventScroll: true });
    show(row ? "held" : "live");
  }

  async function refresh() {
    // The reply that is on its way may be from before the event.
    isWantedAgain = isFetching;
    if (isFetching) return;
    isFetching = true;
    fetched = Date.now();
    try {
      const headers = { "Outweir-Refresh": "true" };
      const reply = await fetch(location.href, { headers, signal: AbortSignal.timeout(10_000) });
      if (reply.redirected) return location.assign(reply.url);
      if (!reply.ok) return show("stale");
      waiting = new DOMParser().parseFromString(await reply.text(), "text/html");
      localiseTimes(waiting);
      updated = Date.now();
      update();
    } catch {
      show("stale");
    } finally {
      isFetching = false;
      if (isWantedAgain) refresh();
    }
  }

  /** @returns {boolean} whether a fetch is under way */
  function refreshIfDue() {
    const isDue = Date.now() - fetched > everyMs - 500 || status.textContent !== LABELS.live;
    if (isDue && !isFetching) refresh();
    return isFetching;
  }

  /** Without a stream, a page that is seldom fetched would miss changes, alerts and an outage. */
  async function poll() {
    if (refreshIfDue() || isLooking) return;
    isLooking = true;
    const news = await lookAtBanner();
    isLooking = false;
    if (news === "unknown") show("stale");
    if (news !== "same") refresh();
  }

  function hangUp() {
    events?.close();
    events = undefined;
  }

  function listen() {
    hangUp();
    if (document.hidden) return;
    heard = claimed = Date.now();
    tabs.postMessage(claimed);
    events = new EventSource(`/api/v1/events?topics=metrics,changes,alerts${subject}`);
    events.addEventListener("metrics", () => {
      heard = Date.now();
      refreshIfDue();
    });
    for (const urgent of ["alert", "change", "reset"]) events.addEventListener(urgent, refresh);
  }

  /** The page has missed all that happened while it was hidden or frozen. */
  function resume() {
    listen();
    if (document.hidden) return;
    if (Date.now() - updated > STALE_AFTER_MS) show("stale");
    refresh();
  }

  setInterval(() => {
    if (document.hidden) return;
    if (Date.now() - updated > everyMs + STALE_AFTER_MS) show("stale");
    if (!events) {
      poll();
    } else if (Date.now() - heard > STALE_AFTER_MS) {
      show("stale");
      // A stream that was answered with an error never reconnects by itself.
      resume();
    } else if (Date.now() - fetched > STALE_AFTER_MS) {
      // No event says that an alert has ended.
      poll();
    }
  }, 1000);
  watchPresses(update);
  tabs.addEventListener("message", ({ data }) => data > claimed && hangUp());
  addEventListener("pagehide", hangUp);
  addEventListener("pageshow", ({ persisted }) => persisted && resume());
  addEventListener("focus", () => events ?? resume());
  document.addEventListener("visibilitychange", resume);
  listen();
}
