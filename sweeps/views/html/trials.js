// The table of trials, and the details of the chosen one. trials.py describes the data.
// Tabulator takes strings for HTML, so users' text reaches it only inside DOM nodes.

const byId = id => document.getElementById(id);

function element(tag, children = [], attributes = {}) {
  const isSvg = ["svg", "line", "polyline", "circle", "text"].includes(tag);
  const node = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// A cell's number, or NaN.
const numberIn = cell => ({"": NaN, inf: Infinity, "-inf": -Infinity}[cell] ?? Number(cell)) + 0;

function short(number, digits = 4) {
  const size = Math.abs(number);
  if (size >= 10 ** digits && size < 1e9) return number.toFixed(0);
  const near = Number(number.toPrecision(digits));
  return near && (size < 1e-4 || size >= 1e9) ? near.toExponential() : String(near);
}

// Numbers first, then text, then empty cells, whichever the direction.
function compareCells(a, b, sign) {
  const [x, y] = [a, b].map(numberIn), kind = (cell, number) => isNaN(number) ? (cell ? 1 : 2) : 0;
  return kind(a, x) - kind(b, y) || sign * (x - y || a.localeCompare(b, undefined, {numeric: true}));
}

const TESTS = {
  "<": (cell, value) => numberIn(cell) < numberIn(value),
  "<=": (cell, value) => numberIn(cell) <= numberIn(value),
  ">": (cell, value) => numberIn(cell) > numberIn(value),
  ">=": (cell, value) => numberIn(cell) >= numberIn(value),
  "=": (cell, value) => cell.toLowerCase() === value.toLowerCase() || numberIn(cell) === numberIn(value),
  "!=": (cell, value) => !TESTS["="](cell, value),
};

// A row must meet every term: `column<value` and the like, or a word that some cell contains.
function rowFilter(query, names) {
  const terms = [...query.matchAll(/([^\s<>=!]+)\s*(<=|>=|!=|<|>|=)=?\s*(\S+)|\S+/g)];
  return row => terms.every(([term, name, operator, value]) => names.includes(name)
    ? TESTS[operator](row[`:${name}`], value)
    : names.some(column => row[`:${column}`].toLowerCase().includes(term.toLowerCase())));
}

function columnFor({name, exact}) {
  const shown = cell => name === "trial" ? cell.slice(0, 8)
    : exact || !isFinite(numberIn(cell)) ? cell : short(numberIn(cell));
  return {
    field: `:${name}`,
    titleFormatter: () => element("span", [name]),
    formatter: cell => element("span", [shown(cell.getValue())], name === "status" ? {class: cell.getValue()} : {}),
    sorter: (a, b, _rowA, _rowB, _column, direction) =>  // Tabulator itself swaps a and b to descend
      direction === "asc" ? compareCells(a, b, 1) : compareCells(b, a, -1),
    maxInitialWidth: 300,
  };
}

function curvePlot([name, stepName, steps, values]) {
  const [left, right, top, bottom] = [58, 310, 10, 150];
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const isLog = low > 0 && high > 100 * low, scale = isLog ? Math.log : value => value;
  const share = (value, from, to) => to > from ? (value - from) / (to - from) : 0.5;
  const x = step => left + (right - left) * share(step, steps[0], steps.at(-1));
  const y = value => bottom - (bottom - top) * share(scale(value), scale(low), scale(high));
  const label = (words, x, y, anchor) => element("text", [words], {x, y, "text-anchor": anchor});
  const middle = isLog ? Math.sqrt(low) * Math.sqrt(high) : (low + high) / 2;
  const shapes = [
    ...[...new Set([low, middle, high])].flatMap(value => [
      element("line", [], {x1: left, x2: right, y1: y(value), y2: y(value)}),
      label(short(value, 3), left - 5, y(value) + 4, "end"),
    ]),
    label(steps[0], left, bottom + 18, "start"),
    label(stepName, (left + right) / 2, bottom + 18, "middle"),
    label(steps.at(-1), right, bottom + 18, "end"),
    element("polyline", [], {points: steps.map((step, at) => `${x(step)},${y(values[at])}`).join(" ")}),
    element("circle", [], {cx: x(steps.at(-1)), cy: y(values.at(-1)), r: 2.5}),
  ];
  const title = element("h4", [name, element("small", [isLog ? " log scale" : ""])]);
  return element("div", [title, element("svg", shapes, {viewBox: "0 0 320 175", role: "img", "aria-label": name})]);
}

class TrialTable {
  constructor(data) {
    this.chosen = null;  // a row's key
    this.table = new Tabulator("#table", {
      index: "key",
      nestedFieldSeparator: false,
      layout: "fitDataFill",
      maxHeight: "min(26rem, 55vh)",
      placeholder: "No trial matches.",
      rowFormatter: row => this.prepare(row),
    });
    this.table.on("tableBuilt", () => this.show(data));
    this.table.on("rowClick", (_, row) => this.choose(row));
    byId("filter").oninput = () => this.filter();
  }

  // New data keep the order, the filter, the chosen row and the scroll position.
  async show(data) {
    const sameColumns = JSON.stringify(data.columns) === JSON.stringify(this.data?.columns);
    const holder = byId("table").querySelector(".tabulator-tableholder"), {scrollTop, scrollLeft} = holder;
    this.data = data;
    this.names = data.columns.map(column => column.name);
    byId("trials").hidden = !data.rows.length;
    byId("note").textContent = data.note;
    const rows = data.rows.map(([key, ...cells]) =>
      Object.fromEntries([["key", key], ...cells.map((cell, at) => [`:${this.names[at]}`, cell])]));
    if (sameColumns) {
      await this.table.replaceData(rows);
    } else {
      const sorters = this.table.getSorters().map(({field, dir}) => ({column: field, dir}));
      this.table.clearFilter();
      this.table.clearData();
      this.table.setColumns(data.columns.map(columnFor));
      await this.table.setData(rows);
      this.table.setSort(sorters.filter(({column}) => this.names.includes(column.slice(1))));
      this.filter();
      Object.assign(holder, {scrollTop, scrollLeft});
    }
    this.count();
    this.describe();
  }

  filter() {
    this.table.setFilter(rowFilter(byId("filter").value, this.names));
    this.count();
  }

  count() {
    const [shown, all] = [this.table.getDataCount("active"), this.data.rows.length];
    byId("count").textContent = `${shown.toLocaleString("en")} of ${all.toLocaleString("en")}`;
  }

  prepare(row) {
    const node = row.getElement();
    node.tabIndex = 0;
    node.onkeydown = event => event.key === "Enter" && this.choose(row);
    node.classList.toggle("chosen", row.getIndex() === this.chosen);
  }

  choose(row) {
    this.chosen = row.getIndex();
    for (const each of this.table.getRows()) this.prepare(each);
    this.describe();
    byId("detail").firstChild.scrollIntoView({block: "nearest"});
  }

  describe() {
    const row = this.data.rows.find(([key]) => key === this.chosen);
    if (!row) {
      const hint = "Choose a row to see that trial's curves, error and last printed lines.";
      return byId("detail").replaceChildren(element("small", [hint]));
    }
    const [key, trial, status, ...cells] = row, details = this.data.details[key] ?? {};
    const pairs = cells.map((cell, at) => [this.names[at + 2], cell]).filter(([name, cell]) => cell && name !== "error");
    const texts = [["Error", details.error], ["Last printed lines", details.printed]].filter(([, at]) => this.data.texts[at]);
    byId("detail").replaceChildren(
      element("h3", [`Trial ${trial}: `, element("span", [status], {class: status})]),
      element("dl", pairs.map(([name, cell]) => element("div", [element("dt", [name]), element("dd", [cell])]))),
      element("div", (details.curves ?? []).map(curvePlot), {class: "curves"}),
      ...texts.flatMap(([title, at]) => [element("h4", [title]), element("pre", [this.data.texts[at]])]),
    );
  }
}
