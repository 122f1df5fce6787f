import { morph } from "./morph.js";

/**
 * Has the server judge the form as it is typed, just as its Preview button would.
 * @param {HTMLFormElement} form
 */
export function keepPreviewing(form) {
  let latest = new AbortController();
  form.addEventListener("input", async () => {
    form.querySelector("[data-outdated]")?.removeAttribute("hidden");
    latest.abort();
    latest = new AbortController();
    const { signal } = latest;
    const body = new URLSearchParams({ preview: "true" });
    new FormData(form).forEach((value, name) => body.append(name, String(value)));
    const page = await fetch(location.href, { method: "POST", body, signal })
      .then((reply) => (reply.ok ? reply.text() : ""))
      .catch(() => "");
    if (!signal.aborted) show(form, new DOMParser().parseFromString(page, "text/html"));
  });
}

/**
 * @param {HTMLFormElement} form
 * @param {Document} fresh empty if the server gave no preview
 */
function show(form, fresh) {
  const preview = form.querySelector("#preview");
  if (preview) preview.textContent = fresh.getElementById("preview")?.textContent ?? "There is no preview now: the server did not give one.";
  for (const warnings of form.querySelectorAll("[data-warnings]")) {
    const replacement = fresh.getElementById(warnings.id);
    if (replacement) morph(warnings, replacement);
  }
  for (const field of form.querySelectorAll("[placeholder]")) {
    const placeholder = fresh.getElementById(field.id)?.getAttribute("placeholder");
    if (typeof placeholder === "string") field.setAttribute("placeholder", placeholder);
  }
}
