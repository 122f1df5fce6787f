// The strip of alerts. It stays current on every page, live or not, and can be dismissed.

import { morph } from "./morph.js";

const LOOK_EVERY_MS = 2000;
const PATIENCE_MS = 4000;
/** Holds the time of the newest alert that was dismissed, for all tabs. */
const DISMISSED = "outweir-dismissed";

const banner = document.getElementById("alerts");

/** The alerts in the strip. @returns {HTMLElement[]} */
const alerts = () => [...(banner?.querySelectorAll("[data-since]") ?? [])].filter((it) => it instanceof HTMLElement);

export function hideDismissed() {
  const dismissed = Number(localStorage.getItem(DISMISSED));
  for (const alert of alerts()) alert.hidden = Number(alert.dataset.since) <= dismissed;
}

export function watchDismissals() {
  hideDismissed();
  banner?.addEventListener("click", ({ target }) => {
    if (!(target instanceof Element) || !target.matches("[data-dismiss]")) return;
    localStorage.setItem(DISMISSED, String(Math.max(...alerts().map((alert) => Number(alert.dataset.since)))));
    hideDismissed();
  });
}

/**
 * Fetches the strip alone, which is cheap.
 * @returns {Promise<"same" | "revised" | "unknown">} what has become of the configuration
 */
export async function lookAtBanner() {
  const reply = await fetch("/alerts/banner", { signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => undefined);
  const text = (await reply?.text().catch(() => "")) ?? "";
  const fresh = new DOMParser().parseFromString(text, "text/html").getElementById("alerts");
  banner?.classList.toggle("stale", !fresh);
  if (!fresh) return "unknown";
  if (!banner) return "same";
  const isRevised = banner.dataset.revision !== fresh.dataset.revision;
  morph(banner, fresh);
  hideDismissed();
  return isRevised ? "revised" : "same";
}

/** For a page that is not live. */
export function keepBannerCurrent() {
  if (!banner) return;
  const look = async () => {
    if (!document.hidden) await lookAtBanner();
    setTimeout(look, LOOK_EVERY_MS);
  };
  setTimeout(look, LOOK_EVERY_MS);
}
