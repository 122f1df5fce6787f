// What makes forms forgiving. Each works without it, and the server guards against a second save too.

/** A form can be sent again after this long, in case the first try was stopped. */
const RESEND_AFTER_MS = 3000;
const MOST_SUGGESTIONS = 8;

export function ignoreDoubleClicks() {
  let sent = 0;
  document.addEventListener("submit", (event) => {
    if (!(event.target instanceof HTMLFormElement) || event.target.method !== "post") return;
    if (Date.now() - sent < RESEND_AFTER_MS) event.preventDefault();
    else sent = Date.now();
  });
  addEventListener("pageshow", () => (sent = 0));
  // If the first click led to this page, the second is on something that its owner never saw.
  let hasSeenFirstClick = false;
  document.addEventListener("click", (event) => {
    if (event.detail <= 1) hasSeenFirstClick = true;
    else if (!hasSeenFirstClick) event.preventDefault();
  });
}

/**
 * Keeps the typing in this entry of the browser's history, so that Back finds it again. The
 * version that the form was opened on is kept with it, so a later save overwrites nothing unseen.
 * @param {HTMLFormElement} form
 */
export function keepTyping(form) {
  const fields = [...form.querySelectorAll("input, select, textarea")].flatMap((field) =>
    field instanceof HTMLInputElement || field instanceof HTMLSelectElement || field instanceof HTMLTextAreaElement ? [field] : [],
  );
  const kept = fields.filter(({ name, type }) => name && type !== "file" && (type !== "hidden" || name === "tag" || name === "back"));
  /** @type {(field: Element) => field is HTMLInputElement} */
  const isFlag = (field) => field instanceof HTMLInputElement && field.type === "checkbox";
  const save = (isSent = false) => {
    const values = kept.map((field) => [field.name, isFlag(field) ? field.checked : field.value]);
    // This also makes Back fetch a page that came from a POST, rather than ask to send it again.
    history.replaceState({ typed: Object.fromEntries(values), isSent }, "");
  };
  form.addEventListener("input", () => save());
  // The buttons with names only preview.
  form.addEventListener("submit", ({ submitter }) => save(!submitter?.hasAttribute("name")));

  const [visit] = performance.getEntriesByType("navigation");
  const isReturn = history.state?.isReturn || (visit instanceof PerformanceNavigationTiming && visit.type === "back_forward");
  /** @type {Record<string, string | boolean> | undefined} */
  const typed = isReturn ? history.state?.typed : undefined;
  const wasSaved = history.state?.isSent && typed?.tag !== kept.find(({ name }) => name === "tag")?.value;
  if (!typed || wasSaved) {
    if (form.dataset.keep === "posted") save();
    else history.replaceState(null, "");
    return;
  }
  for (const field of kept) {
    const value = typed[field.name];
    if (isFlag(field)) field.checked = value === true;
    else if (typeof value === "string" && value !== field.value) {
      field.value = value;
      field.closest("details")?.setAttribute("open", "");
    }
  }
  form.dispatchEvent(new Event("input"));
}

/**
 * A text area cannot have a `datalist`, so the names that fit its last line are offered as buttons.
 * @param {HTMLTextAreaElement} area
 */
export function suggestLines(area) {
  const list = document.getElementById(area.dataset.list ?? "");
  const names = [...(list?.querySelectorAll("option") ?? [])].map(({ value }) => value);
  const buttons = document.createElement("div");
  buttons.className = "suggestions";
  area.after(buttons);
  const show = () => {
    const lines = area.value.split(/[\n,]/).map((line) => line.trim());
    const last = lines.at(-1) ?? "";
    const fitting = names.filter((name) => name.toLowerCase().includes(last.toLowerCase()));
    const isUnfinished = !names.includes(last) && fitting.length > 0;
    const finished = lines.slice(0, isUnfinished ? -1 : undefined).filter(Boolean);
    const offered = (isUnfinished ? fitting : names).filter((name) => !finished.includes(name));
    buttons.replaceChildren(
      ...offered.slice(0, MOST_SUGGESTIONS).map((name) => {
        const button = Object.assign(document.createElement("input"), { type: "button", value: `+ ${name}`, title: `Add ${name}` });
        button.addEventListener("click", () => {
          area.value = [...finished, name].join("\n");
          area.dispatchEvent(new Event("input", { bubbles: true }));
          area.focus();
        });
        return button;
      }),
    );
  };
  area.addEventListener("input", show);
  show();
}
