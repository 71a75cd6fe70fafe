// The only way that anything reaches the page. A string always becomes a text node, never markup.

const SVG = "http://www.w3.org/2000/svg";

/** An element, from "tag.class.class", optional attributes, and children. */
export function h(spec, ...rest) {
  const [tag, ...classes] = spec.split(".");
  return fill(document.createElement(tag), classes, rest);
}

export function svg(spec, ...rest) {
  const [tag, ...classes] = spec.split(".");
  return fill(document.createElementNS(SVG, tag), classes, rest);
}

function fill(element, classes, rest) {
  element.classList.add(...classes.filter(Boolean));
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return put(element, rest);
}

/** Replace an element's children. Those that are null, false or empty are left out. */
export function put(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

const drawn = new WeakMap();

/** Show a child for each item, and keep those whose item is unchanged, with whatever was typed or selected in them. */
export function sync(parent, items, draw) {
  const before = drawn.get(parent) ?? new Map();
  const after = new Map();
  for (const item of items) {
    let key = JSON.stringify(item);
    while (after.has(key)) key += "+";
    after.set(key, before.get(key) ?? draw(item));
  }
  for (const [key, child] of before) if (!after.has(key)) child.remove();
  let next = parent.firstChild;
  for (const child of after.values()) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
  drawn.set(parent, after);
}

/** Make a `change`. A reader who had scrolled to the end of `scroller` stays at its end. */
export function keepingToTheEnd(scroller, change, isWanted = true) {
  const wasAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  change();
  if (wasAtEnd && isWanted) scroller.scrollTop = scroller.scrollHeight;
}

export function card(title, ...children) {
  return h("section.card", h("h2", title), children);
}

/** `columns` are [heading, function of a row, class]. */
export function table(columns, rows) {
  const head = h(
    "thead",
    h(
      "tr",
      columns.map(([name, , kind = ""]) => h(`th.${kind}`, name)),
    ),
  );
  return h(
    "div.scroll",
    h(
      "table",
      head,
      h(
        "tbody",
        rows.map((row) => tableRow(columns, row)),
      ),
    ),
  );
}

export function tableRow(columns, row) {
  return h(
    "tr",
    columns.map(([, cell, kind = ""]) => h(`td.${kind}`, cell(row))),
  );
}

export function meter(share, kind = "") {
  return h(`div.meter.${kind}`, h("div", { style: { width: `${Math.min(1, share) * 100}%` } }));
}

export function badge(status) {
  return h(`span.badge.${status}`, status);
}
