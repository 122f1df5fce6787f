// Makes a part of the page like its fresh copy, touching only what differs, so that focus and
// selection survive. An element with a `data-key` only ever stands for the same thing.

/** Attributes that script or the reader sets, and the server knows nothing of. */
const OWN_ATTRIBUTES = new Set(["style", "open"]);

/**
 * @param {Node} node
 * @param {Node} model
 * @param {Element} [held] a row that must stay where it is, as must all that comes before it
 */
export function morph(node, model, held) {
  if (node instanceof Element && model instanceof Element) {
    copyAttributes(node, model);
    // A chart's children are drawn in the browser.
    if (!node.hasAttribute("data-chart")) morphChildren(node, model, held);
  } else if (node.nodeValue !== model.nodeValue) {
    node.nodeValue = model.nodeValue;
  }
}

/**
 * @param {Element} element
 * @param {Element} model
 */
function copyAttributes(element, model) {
  for (const name of element.getAttributeNames()) {
    if (!model.hasAttribute(name) && !OWN_ATTRIBUTES.has(name)) element.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (element.getAttribute(name) !== value && !OWN_ATTRIBUTES.has(name)) element.setAttribute(name, value);
  }
}

/**
 * Nodes with one identity can stand for each other. A link or form without a key is known by
 * its path, so a focused control never comes to act on something else.
 * @param {Node} node
 */
function identity(node) {
  if (!(node instanceof Element)) return node.nodeName;
  const target = node.getAttribute("action") ?? node.getAttribute("href")?.split("?")[0];
  return `${node.nodeName} ${node.getAttribute("data-key") ?? (node.id || target || "")}`;
}

/**
 * @param {Element} element
 * @param {Element} model
 * @param {Element} [held]
 */
function morphChildren(element, model, held) {
  const present = [...element.childNodes];
  /** @type {Map<string, ChildNode[]>} */
  const unmatched = new Map();
  for (const child of present.toReversed()) {
    const same = unmatched.get(identity(child)) ?? [];
    same.push(child);
    unmatched.set(identity(child), same);
  }
  const wanted = [...model.childNodes].map((child) => {
    const old = unmatched.get(identity(child))?.pop();
    if (old) morph(old, child, held);
    return old ?? child;
  });

  const lastHeld = held ? present.findIndex((child) => child.contains(held)) : -1;
  const fixed = present.slice(0, lastHeld + 1);
  const isWanted = new Set(wanted);
  const holder = fixed.at(-1);
  if (holder !== held && holder && isWanted.has(holder)) {
    // The row lies deeper, and here only its container has to stay.
    return arrange(element, wanted, holder);
  }
  for (const child of fixed) {
    // It keeps its place, but can no longer be acted on.
    if (!isWanted.has(child) && child instanceof Element) child.setAttribute("inert", "");
  }
  const isFixed = new Set(fixed);
  const focused = present.find((child) => child.contains(document.activeElement));
  arrange(element, [...fixed, ...wanted.filter((child) => !isFixed.has(child))], focused);
}

/**
 * Moving a node takes the focus from it, so the others are moved around `still`.
 * @param {Element} element
 * @param {ChildNode[]} children
 * @param {ChildNode} [still]
 */
function arrange(element, children, still) {
  const kept = new Set(children);
  for (const child of [...element.childNodes]) {
    if (!kept.has(child)) child.remove();
  }
  let next = element.firstChild;
  for (const child of children) {
    if (child === next || child === still) next = child.nextSibling;
    else element.insertBefore(child, next);
  }
}
