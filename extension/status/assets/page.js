// The server draws the page. This only fetches it again, and leaves the form as it is being typed in.
async function refresh() {
  let stale = false;
  // A new <main> would take a selection away from someone who is copying an id.
  if (!document.hidden && getSelection().isCollapsed) {
    try {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(5000) });
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
      if (fresh) document.querySelector("main").replaceWith(fresh);
      stale = !fresh;
    } catch {
      stale = true;
    }
    document.getElementById("stale").hidden = !stale;
  }
  setTimeout(refresh, 2000);
}
setTimeout(refresh, 2000);
