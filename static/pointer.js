// Keeps what the pointer is on in its place while a live page changes.

/** A pointer that rests on a row, but on none of its controls, holds it no longer than this. */
const RESTING_MS = 5000;

/** @type {{ x: number, y: number, at: number } | undefined} */
let position;
let isPressed = false;

/** @param {() => void} onRelease runs once a click has landed */
export function watchPresses(onRelease) {
  const release = () =>
    setTimeout(() => {
      isPressed = false;
      onRelease();
    }, 50);
  document.addEventListener("pointermove", ({ clientX, clientY, pointerType, buttons }) => {
    position = pointerType === "touch" ? undefined : { x: clientX, y: clientY, at: Date.now() };
    // The button may have come up outside the window.
    if (isPressed && buttons === 0) release();
  });
  // A page may load under a pointer that never moves.
  document.addEventListener("pointerover", ({ clientX, clientY, pointerType }) => {
    if (pointerType !== "touch") position ??= { x: clientX, y: clientY, at: Date.now() };
  });
  document.documentElement.addEventListener("pointerleave", () => (position = undefined));
  document.addEventListener("pointerdown", ({ button }) => (isPressed = button === 0));
  for (const end of ["pointerup", "pointercancel"]) document.addEventListener(end, release);
}

/** A click is lost if its target changes between the press and the release. */
export function isClicking() {
  return isPressed;
}

/** The live row under the pointer, if its owner may be about to click in it. */
export function heldRow() {
  if (!position) return undefined;
  const { x, y, at } = position;
  const isUnder = (/** @type {Element} */ element) => {
    const { left, right, top, bottom } = element.getBoundingClientRect();
    return left <= x && x < right && top <= y && y < bottom;
  };
  // An inert row gets no pointer events, so the place is compared instead.
  const row = [...document.querySelectorAll("[data-live] :is(tr, li, article)[data-key]")].find(isUnder);
  const isOnControl = [...(row?.querySelectorAll("a, button") ?? [])].some(isUnder);
  return isOnControl || Date.now() - at < RESTING_MS ? row : undefined;
}

/**
 * Runs a change to the page, and leaves `row` at its height in the window.
 * @param {Element | undefined} row
 * @param {() => void} change
 */
export function keepInPlace(row, change) {
  const top = row?.getBoundingClientRect().top ?? 0;
  // At the top of a page, scrolling cannot make up for a part that shrinks.
  for (const part of document.querySelectorAll("[data-live]")) {
    if (part instanceof HTMLElement) part.style.minHeight = row ? `${part.getBoundingClientRect().height}px` : "";
  }
  change();
  if (!row?.isConnected) return;
  const moved = row.getBoundingClientRect().top - top;
  if (Math.abs(moved) < 1) return;
  document.body.style.minHeight = `${scrollY + moved + innerHeight}px`;
  scrollBy(0, moved);
}
