// DOM and text helpers. Text is only ever inserted as text nodes, so no name can become markup.

export const selectElement = (selector) => document.querySelector(selector);

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.filter(Boolean));
  return element;
}

export const createHtml = (tag, attributes = {}, ...children) =>
  populateElement(document.createElement(tag), attributes, children);

export const createSvg = (tag, attributes = {}, ...children) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const createIcon = (name) =>
  createSvg("svg", { class: "icon", "aria-hidden": true }, createSvg("use", { href: `#i-${name}` }));

export function createRow(iconName, content, trailing) {
  const icon = createHtml("span", { class: "disc" }, createIcon(iconName));
  return createHtml("div", { class: "row" }, icon, createHtml("div", { class: "grow" }, ...content), trailing);
}

export const joinDetails = (...parts) => parts.filter(Boolean).join(" · ");

export const formatCount = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export function formatDuration(durationS) {
  if (durationS < 120) return `${durationS.toFixed()} s`;
  if (durationS < 7200) return `${(durationS / 60).toFixed()} min`;
  return durationS < 172800 ? `${(durationS / 3600).toFixed()} hours` : `${(durationS / 86400).toFixed()} days`;
}

// Elements are updated in place, which preserves focus, selection and a tap in progress.
export function updateChildren(parent, nodes) {
  nodes.forEach((node, index) => {
    const previous = parent.childNodes[index];
    if (!previous) parent.append(node);
    else if (!previous.isEqualNode(node)) updateNode(previous, node);
  });
  while (parent.childNodes.length > nodes.length) parent.lastChild.remove();
}

function updateNode(previous, node) {
  if (!node.tagName || node.tagName !== previous.tagName) return previous.replaceWith(node);
  for (const name of previous.getAttributeNames()) if (!node.hasAttribute(name)) previous.removeAttribute(name);
  for (const { name, value } of node.attributes) previous.setAttribute(name, value);
  updateChildren(previous, [...node.childNodes]);
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function setPressedButton(buttons, pressed) {
  for (const button of buttons) button.setAttribute("aria-pressed", button === pressed);
}

let toastTimer;
export function showToast(text) {
  Object.assign(selectElement("#toast"), { textContent: text, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (selectElement("#toast").hidden = true), 4000);
}

// GET without a body, POST with one. Rejects with the HTTP status, if there is one, in `error.status`.
export async function requestJson(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, { ...(body && post), signal: AbortSignal.timeout(body ? 15000 : 4000) });
  const result = await response.json();
  if (!response.ok) throw Object.assign(new Error(result.error), { status: response.status });
  return result;
}

// The title, icon and color of each motion source.
export const SOURCE_STYLES = {
  human: ["Person", "human", "blue"],
  pet: ["Pet", "pet", "violet"],
  robot: ["Robot", "robot", "violet"],
  fan: ["Fan", "fan", "violet"],
  unknown: ["Motion", "wave", "amber"],
};
