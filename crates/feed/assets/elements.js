// The parts of a page. Text only ever goes in as text nodes, so an id or a title cannot become markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export const el = (name, attributes = {}, ...children) => fill(document.createElement(name), attributes, children);
export const svg = (name, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);

export const soft = (...children) => el("span", { class: "soft" }, children);
export const tag = (text, tone = "") => el("span", { class: `tag ${tone}` }, text);
export const source = (name) => tag(name, `source-${name}`);
export const empty = (text) => el("p", { class: "empty" }, text);
export const notice = (text) => el("p", { class: "notice", role: "alert" }, text);
export const row = (kind, ...children) => el("div", { class: `row ${kind}` }, children);
export const line = (...children) => el("div", { class: "line" }, children);
export const link = (view, id, text) => el("a", { href: `#${view}=${encodeURIComponent(id)}` }, text || id);
export const named = (item) => link("item", item.id, item.title);

export const card = (title, aside, ...children) =>
  el("section", { class: "card" }, el("div", { class: "heading" }, el("h2", {}, title), soft(aside)), children);

export const tile = (label, figure, note) =>
  el("div", { class: "card" }, soft(label), el("div", { class: "figure" }, figure), soft(note));

// A heading that starts with `#` is that of a column of numbers.
export function table(headings, rows, otherwise) {
  if (!rows.length) return empty(otherwise);
  const cell = (name) => (content, i) => el(name, headings[i].startsWith("#") ? { class: "number" } : {}, content);
  const head = el("tr", {}, headings.map((heading) => heading.replace("#", "")).map(cell("th")));
  return el("table", {}, el("thead", {}, head), el("tbody", {}, rows.map((cells) => el("tr", {}, cells.map(cell("td"))))));
}

// A bar from 0 to the mean, with whiskers for the interval if there is one.
export function bar({ mean, low, high }, most, tone = "") {
  const share = (value) => `${(100 * Math.max(0, value)) / (most || 1)}%`;
  const style = { left: share(low), width: share(Math.min(high, most) - low), ...(high > most && { borderRight: "none" }) };
  const whisker = low != null && el("div", { class: "whisker", style });
  return el("div", { class: `track ${tone}` }, el("div", { class: "fill", style: { width: share(mean) } }), whisker);
}

const formatter = (options) => (value) => (value == null ? "–" : value.toLocaleString("en", options));
export const whole = formatter({ maximumFractionDigits: 0 });
export const brief = formatter({ maximumSignificantDigits: 3 });
export const score = formatter({ minimumFractionDigits: 3, maximumFractionDigits: 3 });
export const percent = formatter({ style: "percent", minimumFractionDigits: 1, maximumFractionDigits: 1 });
export const millis = (value) => (value == null ? "–" : `${value.toLocaleString("en", { maximumSignificantDigits: 2 })} ms`);
export const clock = (time) => new Date(time).toLocaleTimeString("en-GB");
export const moment = (time) =>
  new Date(time).toLocaleString("en-GB", { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" });

export function ago(milliseconds) {
  const units = [["day", 86400e3], ["hour", 3600e3], ["minute", 60e3]];
  const [unit, length] = units.find(([, length]) => milliseconds >= length) ?? [];
  return unit ? new Intl.RelativeTimeFormat("en").format(-Math.floor(milliseconds / length), unit) : "just now";
}
