// The server draws the page. This fetches it again, and changes only what differs, so that focus and scrolling stay.
const [stale, paused, pause] = ["stale", "paused", "pause"].map((id) => document.getElementById(id));
const main = document.querySelector("main");
let byHand = false;
let over = false;

// An element with an id is found again wherever it has moved down to. Any other is known by its place.
function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  // Spans are looked for only once.
  if (old.matches("[data-fixed]")) return;
  // A list whose rows change would put another link under the keyboard or the pointer.
  if (old.matches("[data-holds]:focus-within, [data-holds]:has(a:hover)")) return;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const left = [...old.childNodes];
  for (const child of [...fresh.childNodes]) {
    const at = left.slice(0, child.id ? undefined : 1).findIndex((node) => node.nodeName === child.nodeName && node.id === child.id);
    if (at < 0) {
      old.insertBefore(child, left[0] ?? null);
      continue;
    }
    left.splice(0, at).forEach((node) => node.remove());
    update(left.shift(), child);
  }
  left.forEach((node) => node.remove());
}

function show(html) {
  update(main, new DOMParser().parseFromString(html, "text/html").querySelector("main"));
}

// Changing a text would take it away from someone who is copying it.
function isPaused() {
  const selection = getSelection();
  const selecting = !selection.isCollapsed && selection.containsNode(main, true);
  const text = byHand ? "Paused." : "Paused while text is selected.";
  if (paused.textContent !== text) paused.textContent = text;
  paused.hidden = over || !(byHand || selecting);
  return byHand || selecting;
}

async function refresh() {
  if (over) return;
  if (!document.hidden && !isPaused()) {
    try {
      const response = await fetch(location.href, { headers: { "Tailbatch-Refresh": "1" }, signal: AbortSignal.timeout(10000) });
      const html = await response.text();
      if (!over && !isPaused()) show(html);
      stale.hidden = true;
    } catch {
      stale.hidden = over;
    }
  }
  setTimeout(refresh, 2000);
}

// A job's collector stops as soon as the job ends, and answers this on its way out.
async function awaitEnd() {
  try {
    const response = await fetch("last");
    if (response.status === 204) return awaitEnd();
    show(await response.text());
    over = stale.hidden = paused.hidden = pause.hidden = true;
  } catch {
    setTimeout(awaitEnd, 2000);
  }
}

pause.addEventListener("click", () => {
  byHand = !byHand;
  pause.textContent = byHand ? "Resume" : "Pause";
  isPaused();
});
document.addEventListener("selectionchange", isPaused);
setTimeout(refresh, 2000);
// A link to a span opens it.
document.querySelector("details:target")?.setAttribute("open", "");
if ("job" in document.body.dataset) awaitEnd();
