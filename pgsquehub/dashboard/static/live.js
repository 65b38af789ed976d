// Keeps a page fresh by fetching it again. Everything else works without scripts.

const INTERVAL = 2000;
const page = document.getElementById("page");
const offline = document.getElementById("offline");

// Changes only what differs, so that focus and scrolling stay where they are.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.nodeType !== Node.ELEMENT_NODE) return old.replaceWith(fresh);
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const [before, after] = [[...old.childNodes], [...fresh.childNodes]];
  after.forEach((child, index) => (before[index] ? morph(before[index], child) : old.append(child)));
  before.slice(after.length).forEach((child) => child.remove());
}

// An open question must stay about the job that it was asked of.
function isInUse() {
  return page.querySelector(":popover-open, details[open], :is(a, button):active") || String(getSelection());
}

async function refresh() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(15000) });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    const freshPage = fresh.getElementById("page");
    offline.hidden = Boolean(freshPage);
    if (freshPage && !isInUse()) {
      document.title = fresh.title;
      morph(page, freshPage);
    }
  } catch {
    offline.hidden = false;
  }
}

document.addEventListener("click", ({ target }) => {
  for (const menu of page.querySelectorAll("details[open]")) menu.open = menu.contains(target);
});

// The outcome of an action is said once, and not again after a reload.
const address = new URL(location);
for (const name of ["done", "n"]) address.searchParams.delete(name);
history.replaceState(null, "", address);

while (page.hasAttribute("data-live")) {
  await new Promise((resolve) => setTimeout(resolve, INTERVAL));
  if (!document.hidden) await refresh();
}
