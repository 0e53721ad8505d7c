// What all reports share: their state in the address, links to their sections, and the large view.
const page = {
  /** The state in the address, as an object of strings. */
  state: () =>
    Object.fromEntries([...new URLSearchParams(location.hash.slice(1))].filter(([, value]) => value)),

  /** Change some keys of the state; an empty value removes one. Back undoes it, unless `replace`. */
  go(changes, { replace = false } = {}) {
    const entries = Object.entries({ ...page.state(), ...changes });
    const hash = `#${new URLSearchParams(entries.filter(([, value]) => (value ?? "") !== ""))}`;
    history[replace || hash === (location.hash || "#") ? "replaceState" : "pushState"](null, "", hash);
    dispatchEvent(new Event("statechange"));
  },

  /** Call `render(state)` now and at each change. It alone should write to the page's controls. */
  onState(render) {
    const run = () => render(page.state());
    for (const event of ["statechange", "hashchange", "pageshow"]) addEventListener(event, run);
    run();
  },

  /** Scroll to an element, and continue the keyboard's order from it. */
  show(element) {
    if (element.tabIndex < 0) element.tabIndex = -1;
    element.focus({ preventScroll: true });
    element.scrollIntoView();
  },

  /** Open a copy of an element of class "view" in the large view, with its parts of class "more". */
  enlarge(view) {
    const copy = view.cloneNode(true);
    for (const node of [copy, ...copy.querySelectorAll("[id], [tabindex]")]) {
      for (const name of ["id", "tabindex", "role"]) node.removeAttribute(name);
    }
    document.getElementById("large-title").textContent = view.dataset.title;
    document.getElementById("large-view").replaceChildren(copy);
    document.getElementById("large").showModal();
    document.getElementById("large").scrollTop = 0;
  },
};

{
  const large = document.getElementById("large");
  large.onclick = ({ target }) => (target === large || target.matches(".top button")) && large.close();
  addEventListener("hashchange", () => large.close());

  const open = (event) => {
    const view = event.target.closest("main .view");
    if (!view || event.target.closest("a, button:not(.view)")) return;
    event.preventDefault();
    page.enlarge(view);
  };
  addEventListener("click", open);
  addEventListener("keydown", (event) => ["Enter", " "].includes(event.key) && open(event));

  for (const section of document.querySelectorAll("section[id][data-name]:not([hidden])")) {
    const link = document.createElement("a");
    link.href = `#at=${section.id}`;
    link.textContent = section.dataset.name;
    link.onclick = (event) => {
      event.preventDefault();
      page.go({ at: section.id });
      page.show(section);
    };
    document.getElementById("contents").append(link);
  }

  // A link's key `at` names the element to show. After Back, the browser restores the place itself.
  const arrive = () => document.getElementById(page.state().at)?.scrollIntoView();
  addEventListener("hashchange", arrive);
  addEventListener("load", () => performance.getEntriesByType("navigation")[0].type === "navigate" && arrive());

  let folded = [];
  addEventListener("beforeprint", () => {
    folded = [...document.querySelectorAll("details:not([open])")];
    for (const details of folded) details.open = true;
  });
  addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)));
}
