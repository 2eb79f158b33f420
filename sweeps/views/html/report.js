// Sorts the plain tables, and keeps a live page current.
//
// A page that was opened from a disk may not read files, but it may open one in a frame. So a
// live page opens its own file there, and that copy sends back its parts.

const POLL_MILLISECONDS = 2000;
const root = document.documentElement;
const everyPart = () => [...document.querySelectorAll("[data-part]")];
const sources = Object.fromEntries(everyPart().map(part => [part.id, part.innerHTML]));

function sortBy(heading, order) {
  for (const other of heading.parentNode.cells) other.ariaSort = null;
  heading.ariaSort = order;
  const body = heading.closest("table").tBodies[0];
  const value = row => {  // "1,200 [1,100, 1,300]" sorts as 1200
    const cell = row.cells[heading.cellIndex].textContent;
    return cell.replace(/,(?=\d{3})/g, "").match(/^-?[\d.]+(e[-+]\d+)?(?=$|[ *%])/)?.[0] ?? cell;
  };
  body.append(...[...body.rows].sort((a, b) => compareCells(value(a), value(b), order === "ascending" ? 1 : -1)));
}

// The cards, by names that hold from one version of the page to the next.
function cards() {
  const named = new Map();
  for (const card of document.querySelectorAll("[data-key]")) {
    let name = `${card.closest("section").id} ${card.dataset.key}`;
    while (named.has(name)) name += "+";
    named.set(name, card);
  }
  return named;
}

// Notes where the reader is and what they opened, sorted and scrolled. Returns what restores that.
function bookmark() {
  const scrollers = card => [...card.querySelectorAll(".scroll, pre")];
  const states = [...cards()].map(([name, card]) => {
    const sorted = card.querySelector("th[aria-sort]"), {top, bottom} = card.getBoundingClientRect();
    const scrolls = scrollers(card).map(({scrollTop, scrollLeft}) => ({scrollTop, scrollLeft}));
    return {name, top, bottom, scrolls, open: card.open, column: sorted?.textContent, order: sorted?.ariaSort};
  });
  const atTop = scrollY === 0;
  return () => {
    const now = cards(), kept = states.filter(({name}) => now.has(name));
    for (const {name, scrolls, open, column, order} of kept) {
      const card = Object.assign(now.get(name), {open});
      const heading = [...card.querySelectorAll("th")].find(th => th.textContent === column);
      if (heading && !heading.ariaSort) sortBy(heading, order);
      scrollers(card).forEach((scroller, at) => Object.assign(scroller, scrolls[at]));
    }
    const read = kept.find(({bottom}) => bottom > innerHeight / 3);
    if (read && !atTop) scrollBy(0, now.get(read.name).getBoundingClientRect().top - read.top);
  };
}

async function update(news, trials) {
  const restore = bookmark();
  for (const part of everyPart()) {
    if (news.sources[part.id] !== sources[part.id]) part.innerHTML = sources[part.id] = news.sources[part.id];
  }
  await trials.show(news.trials);
  restore();
  if (news.version) root.dataset.live = news.version;
  else delete root.dataset.live;
}

function follow(trials) {
  const frame = element("iframe", [], {hidden: ""});
  addEventListener("message", ({source, data}) => {
    const isSelecting = !getSelection().isCollapsed;
    if (source === frame.contentWindow && !isSelecting) update(data, trials);
  });
  const poll = () => {
    frame.remove();  // so that it leaves nothing in the browser's history
    if (!root.dataset.live) return;
    frame.src = `?since=${root.dataset.live}&at=${Date.now()}`;
    document.body.append(frame);
  };
  frame.onload = () => setTimeout(poll, POLL_MILLISECONDS);
  setTimeout(poll, POLL_MILLISECONDS);
}

const since = new URLSearchParams(location.search).get("since");
if (since && parent !== window) {
  const news = {version: root.dataset.live, sources, trials: TRIALS};
  if (since !== news.version) parent.postMessage(news, location.protocol === "file:" ? "*" : location.origin);
} else {
  const trials = new TrialTable(TRIALS);
  document.addEventListener("click", ({target}) => {
    const heading = target.closest("th");
    if (heading) sortBy(heading, heading.ariaSort === "ascending" ? "descending" : "ascending");
  });
  if (root.dataset.live) follow(trials);
}
