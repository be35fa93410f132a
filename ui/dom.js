// Builds pages from nodes, never from markup, so that users' text stays text.

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null && value !== false) setAttribute(element, name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

// The page's policy forbids the style attribute, but not the style object.
function setAttribute(element, name, value) {
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

export const h = (tag, attributes = {}, ...children) =>
  build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Changes only what differs, so that scrolling, selections and clicks outlast a refresh.
export function patch(parent, ...nodes) {
  const wanted = [...h("div", {}, nodes).childNodes];
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
  wanted.forEach((node, at) => {
    const old = parent.childNodes[at];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (old.nodeType === Node.TEXT_NODE) old.data === node.data || (old.data = node.data);
    else if (!old.isEqualNode(node)) {
      for (const { name } of [...old.attributes]) node.hasAttribute(name) || old.removeAttribute(name);
      for (const { name, value } of node.attributes) old.getAttribute(name) === value || setAttribute(old, name, value);
      patch(old, ...node.childNodes);
    }
  });
}

// A title that starts with ">" is of a column of numbers.
export function table(titles, rows, nothing) {
  if (rows.length === 0) return empty(nothing);
  const side = (column) => ({ class: titles[column].startsWith(">") && "number" });
  const head = h("tr", {}, titles.map((title, column) => h("th", side(column), title.replace(/^>/, ""))));
  const body = rows.map((cells) => h("tr", {}, cells.map((cell, column) => h("td", side(column), cell))));
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

export const empty = (text) => h("p", { class: "empty" }, text);
export const faint = (...text) => h("span", { class: "faint" }, text);
export const code = (text) => h("code", {}, text);
export const pill = (state) => h("span", { class: `pill ${state}` }, state);
export const card = (title, ...body) => h("section", { class: "card" }, title && h("h2", {}, title), body);

// Of parts, each a class and a share from 0 to 1.
export const meter = (title, ...parts) =>
  h("span", { class: "meter", title }, parts.map(([kind, share]) => h("i", { class: kind, style: `width: ${(100 * share).toFixed(1)}%` })));

export const figures = (...pairs) =>
  h("div", { class: "figures" }, pairs.map(([name, value]) => h("div", {}, h("b", {}, value), faint(name))));

export const legend = (...entries) =>
  h("p", { class: "legend" }, entries.map(([kind, text]) => h("span", {}, h("i", { class: kind }), text)));

// Backticks in the AM's sentences mark names.
export const sentence = (text) => text.split("`").map((part, at) => (at % 2 ? code(part) : part));
