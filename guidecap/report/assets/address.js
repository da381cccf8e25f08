// The view lives in the address, so it survives Back, a reload and sharing.

watch(Object.keys(DEFAULTS), () => {
  const chosen = new URLSearchParams(Object.entries(view).filter(([key, value]) => value !== DEFAULTS[key]));
  if (`${chosen}` !== location.hash.slice(1)) history.replaceState(history.state, "", `#${chosen}`);
});

function addressedView() {
  const given = new URLSearchParams(location.hash.slice(1).replace(/^[\w-]+$/, "at=$&")); // A plain link to a section
  return Object.fromEntries(Object.entries(DEFAULTS).map(([key, value]) => [key, given.get(key) ?? value]));
}

function scrollToChoice() {
  const place = view.at && byId(view.at);
  if (!place) return;
  place.scrollIntoView();
  place.querySelector(":scope.entry .word[aria-pressed=true]")?.scrollIntoView({ block: "nearest" });
}

/** Called once, when every part of the page is watching. */
function followAddress() {
  change(addressedView());
  // After Back or a reload, the browser returns to where the reader was.
  if (performance.getEntriesByType("navigation")[0]?.type === "navigate") scrollToChoice();
  addEventListener("hashchange", () => {
    const next = addressedView();
    const elsewhere = Object.keys(next).some((key) => key !== "image" && next[key] !== view[key]);
    change(next);
    if (elsewhere) scrollToChoice();
  });
}
