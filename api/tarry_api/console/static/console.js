// Keeps a page up to date. Every page works without this.
//
// The page is fetched again and its differences are applied in place. Two things are never touched:
// what a person has typed, and a page whose `data-version` (the revision and buttons on offer) has changed.

const main = document.querySelector("main");
const news = document.querySelector("#news");
const POLL = 3000;
const SHORTEST_GAP = 300;
// A large page is fetched less often, so that it cannot use up a phone's data.
const CHARACTERS_PER_MS = 50;

let timer, stream, fetching, wanted, frozen;
let fetchedAt = 0;
let size = 0;
const written = new Map();

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.matches("[data-keep], input, textarea, select")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  // No node is ever moved, since that would take the focus from it.
  const rest = [...old.childNodes].filter((node) => node.id !== "notice");
  for (const node of [...fresh.childNodes]) {
    const index = counterpart(node, rest);
    if (index < 0) {
      old.insertBefore(node, rest[0] ?? null);
    } else {
      rest.splice(0, index).forEach(discard);
      morph(rest.shift(), node);
    }
  }
  rest.forEach(discard);
}

// An element with an ID is looked for anywhere. Any other node can only be the next of its sort.
function counterpart(node, candidates) {
  const same = (each) => each?.nodeName === node.nodeName && each.id === node.id;
  if (node.id) return candidates.findIndex(same);
  const next = node.tagName ? candidates.findIndex((each) => each.tagName) : 0;
  return same(candidates[next]) ? next : -1;
}

function discard(node) {
  const fields = [...(node.querySelectorAll?.("textarea") ?? [])];
  const inUse = fields.some((field) => field.value || field === document.activeElement);
  if (!inUse && !node.matches?.("[data-keep]")) node.remove();
}

function announce(text) {
  news.hidden = !text;
  news.querySelector("span").textContent = text;
  news.querySelector("a").href = main.dataset.live;
}

function freeze(text) {
  frozen = true;
  stream?.close();
  // An edit form stays usable: the server answers it with both people's changes side by side.
  for (const button of main.querySelectorAll("#ballot button[name]")) button.disabled = true;
  announce(text);
}

function apply(page) {
  const fresh = page.querySelector("main");
  if (fresh.dataset.version !== main.dataset.version) return freeze(fresh.dataset.news);
  document.title = page.title;
  morph(main, fresh);
  announce("");
  showWriting();
}

async function refresh() {
  if (frozen || document.hidden) return;
  if (fetching) return void (wanted = true);
  [fetching, wanted, fetchedAt] = [true, false, Date.now()];
  try {
    const response = await fetch(main.dataset.live, { signal: AbortSignal.timeout(15000) });
    if (new URL(response.url).pathname.endsWith("/sign-in")) return freeze("You have been signed out.");
    if (response.status >= 500) throw new Error(response.statusText);
    if (!response.ok) return freeze("This page is no longer open to you.");
    const text = await response.text();
    size = text.length;
    apply(new DOMParser().parseFromString(text, "text/html"));
  } catch {
    announce("Tarry is not answering, so this page may be out of date.");
  } finally {
    fetching = false;
    follow();
    refreshAfter(wanted ? SHORTEST_GAP : POLL);
  }
}

function refreshAfter(gap) {
  clearTimeout(timer);
  timer = setTimeout(refresh, fetchedAt + Math.max(gap, size / CHARACTERS_PER_MS) - Date.now());
}

// A browser has six connections to a server, so only a tab in view keeps its stream.
function follow() {
  if (frozen || document.hidden || !main.dataset.stream) return stream?.close();
  if (stream && stream.readyState !== EventSource.CLOSED) return;
  written.clear();
  stream = new EventSource(main.dataset.stream);
  stream.onopen = () => refreshAfter(SHORTEST_GAP);
  stream.onmessage = (message) => {
    const { deltas, changed } = JSON.parse(message.data);
    for (const { step, attempt, text } of deltas) {
      const before = written.get(step);
      written.set(step, { attempt, text: (before?.attempt === attempt ? before.text : "") + text });
    }
    showWriting();
    if (changed) refreshAfter(SHORTEST_GAP);
  };
}

function showWriting() {
  for (const place of main.querySelectorAll("[data-writing]")) {
    place.textContent = written.get(place.dataset.writing)?.text ?? "";
  }
}

// A message outlasts a reload, a visit to the edit form and a new sign-in. Once sent, the server has it.
function keepDraft(field) {
  const key = `draft ${field.dataset.draft}`;
  field.value ||= sessionStorage.getItem(key) ?? "";
  field.addEventListener("input", () => sessionStorage.setItem(key, field.value));
  field.form.addEventListener("submit", () => sessionStorage.removeItem(key));
}

if (main.dataset.live) {
  fetchedAt = Date.now();
  refreshAfter(POLL);
  follow();
  document.addEventListener("visibilitychange", () => {
    follow();
    refreshAfter(SHORTEST_GAP);
  });
}
document.querySelectorAll("[data-draft]").forEach(keepDraft);
