// DOM helpers. Strings are inserted as text, never as markup.

export function createElement(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Creates a status badge. The stylesheet renders `tone` as both a symbol and a colour. */
export const createBadge = (tone, text, className = "") =>
  createElement("span", { class: `sign ${className}`, "data-tone": tone }, text);

/** Writes only on a change, because a screen reader announces rewritten text again. */
export function setText(target, text, tone) {
  if (target.textContent !== String(text)) target.textContent = text;
  if (tone && target.dataset.tone !== tone) target.dataset.tone = tone;
}

export function setTextOrHide(target, text) {
  setText(target, text);
  target.hidden = !text;
}

export function setChildren(target, children) {
  const isUnchanged = (child, index) => child.isEqualNode(target.children[index]);
  if (children.length !== target.children.length || !children.every(isUnchanged)) {
    target.replaceChildren(...children);
  }
}

export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const formatDuration = (seconds) =>
  `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;

export const getById = (id) => document.getElementById(id);

/** Returns the descendants of `root` that have a data-part attribute, keyed by its value. */
export const queryParts = (root) =>
  Object.fromEntries(
    Array.from(root.querySelectorAll("[data-part]"), (part) => [part.dataset.part, part]),
  );

const TOAST_DURATION_MS = 4000;
let toastTimer;

export function showToast(text) {
  setTextOrHide(getById("toast"), text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(setTextOrHide, TOAST_DURATION_MS, getById("toast"), "");
}
