const $ = (selector) => document.querySelector(selector);
const FIRST_IMAGES = 24;
const numbers = Object.keys(tree.classes);

/** An element. Strings among its children stay text. */
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const percent = (share) => (share > 0 && share < 0.005 ? "under 1%" : `${Math.round(100 * share)}%`);
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const cellsOf = (example, { level, number }) =>
  example.leaves.flatMap((leaf, token) => (tree.chains[leaf][level] === number ? [token] : []));

/** A picture with some cells outlined; or only the window around the first of them. */
function frame(src, cells, cropped = false) {
  const [top, left, bottom] = (cropped ? tree.windows[cells[0]] : [0, 0, 1000]).map((x) => x / 1000);
  const place = (y, x, side) =>
    ["top", "left", "width", "height"]
      .map((name, i) => `${name}: ${(100 * [y - top, x - left, side, side][i]) / (bottom - top)}%`)
      .join(";");
  const outline = (cell) =>
    make("i", { style: place(Math.floor(cell / tree.grid) / tree.grid, (cell % tree.grid) / tree.grid, 1 / tree.grid) });
  return make("div", { className: "frame" }, make("img", { src, alt: "", style: place(0, 0, 1) }), ...cells.map(outline));
}

/** Something that opens large, with the figures of `more` beside its first. */
function view(example, className, first, more, ...captions) {
  const figure = ([picture, caption]) =>
    make("figure", { className: "more" }, picture, make("figcaption", { className: "small" }, caption));
  const strip = make("div", { className: "strip" }, make("figure", {}, first), ...more.map(figure));
  const element = make("div", { className: `view ${className}`, tabIndex: 0, role: "button" }, strip, ...captions);
  element.dataset.title = example.name;
  return element;
}

const small = (...children) => make("div", { className: "small" }, ...children);

function patches(name, count, across = count) {
  const { patches: members, painting } = tree.symbols[name];
  const items = members.slice(0, count).map(([row, cell, map]) => {
    const example = tree.examples[row];
    const more = [[frame(example.picture, [cell]), "Its place in the image"]];
    if (map) more.push([frame(map, [cell]), "Evidence map: the pixels that gave this cell its symbol"]);
    return view(example, "patch", frame(example.picture, [cell], true), more, small(tree.names[example.teacher]));
  });
  if (painting) items.push(frame(painting, []));
  if (!items.length && tree.examples.length) return make("p", {}, "No image on this page has it.");
  return make("div", { className: "patches", style: `--across: ${across}` }, ...items);
}

/** The shares of images and of cells that have a symbol: in one class, and in all the others. */
function frequencies(name, number) {
  const { shares } = tree.symbols[name];
  const mean = (group, i) =>
    group.reduce((sum, n) => sum + tree.classes[n].size * shares[n][i], 0) /
    (group.reduce((sum, n) => sum + tree.classes[n].size, 0) || 1);
  return [[number], numbers.filter((n) => n !== number)].map((group) => [mean(group, 0), mean(group, 1)]);
}

function bars(name, number) {
  const rows = frequencies(name, number).flatMap(([images, share], other) => {
    const cells = `${(share * tree.grid ** 2).toFixed(1)} cells an image`;
    return [
      make("span", {}, other ? "other classes" : tree.names[number]),
      make("i", { style: `--share: ${100 * (tree.placed ? share : images)}%` }),
      make("span", {}, tree.placed ? cells : `in ${percent(images)} of images; ${cells}`),
    ];
  });
  return make("div", { className: "bars" }, ...rows);
}

function link(text, number, symbol) {
  const element = make("a", { href: `#${new URLSearchParams({ class: number, symbol, at: "symbol" })}` }, text);
  element.onclick = (event) => {
    event.preventDefault();
    choose(number, symbol);
  };
  return element;
}

function choose(number, symbol) {
  page.go({ class: number, symbol, at: "symbol", all: "" });
  page.show($("#symbol"));
}

function rule(number) {
  const { name, bias, rule: terms } = tree.classes[number];
  const known = terms.filter(([symbol]) => symbol in tree.symbols);
  const ending = known.length ? "." : ", and earns no more: it is the answer when the other classes earn little.";
  const start = make("p", {}, make("b", {}, name), ` starts with ${plural(bias, "point")}${ending}`);
  const term = ([symbol, points]) => {
    const earns = tree.placed ? "It gets votes from" : `It earns ${plural(points, "point")} for each cell with`;
    const sentence = make("p", {}, `${earns} symbol `, link(symbol, number, symbol), ", which looks like this:");
    return make("div", { className: "term" }, sentence, patches(symbol, 6), make("p"), bars(symbol, number));
  };
  return [...(tree.placed ? [] : [start]), ...known.map(term)];
}

function card(example, cells, ...lines) {
  return view(example, "card", frame(example.picture, cells), [], ...lines, small(example.name));
}

function showSymbol(number, name) {
  const symbol = tree.symbols[name];
  const first = tree.classes[number].rule.map(([top]) => top).filter((top) => top in tree.symbols);
  const path = symbol ? [...symbol.above, name] : [];
  $("#path").replaceChildren(
    link(tree.names[number], number, ""),
    ...path.flatMap((step) => [" › ", step === name ? make("b", {}, step) : link(step, number, step)]),
  );
  $("#chosen").replaceChildren(...(symbol ? [make("p"), bars(name, number), patches(name, 12, 6)] : []));
  const share = (kind) => tree.symbols[kind].shares[number][1];
  const kinds = symbol ? symbol.children.toSorted((a, b) => share(b) - share(a)) : first;
  $("#kinds-title").textContent = !kinds.length ? "" : symbol ? `Kinds of ${name}` : "The symbols of its rule";
  $("#kinds").replaceChildren(
    ...kinds.map((kind) => {
      const cells = ` · ${(share(kind) * tree.grid ** 2).toFixed(2)} cells an image in this class`;
      return make("div", { className: "card" }, make("p", {}, link(kind, number, kind), cells), patches(kind, 3));
    }),
  );
  for (const element of document.querySelectorAll("#disc [data-name]")) {
    const own = element.dataset.name;
    element.classList.toggle("on", own === name || tree.symbols[own].above.includes(name));
  }
}

function showImages(number, name, all) {
  const symbol = tree.symbols[name];
  const found = tree.examples
    .filter((example) => example.answer === Number(number))
    .map((example) => [example, symbol ? cellsOf(example, symbol) : []])
    .sort((a, b) => b[1].length - a[1].length);
  const shown = all ? found : found.slice(0, FIRST_IMAGES);
  const marked = symbol ? ` The cells with ${name} are outlined, and images with most come first.` : "";
  $("#about").textContent =
    `${shown.length} of the ${plural(found.length, "image")} that the rules call ${tree.names[number]}.${marked}`;
  $("#all").hidden = shown.length === found.length;
  $("#examples").replaceChildren(...shown.map(([example, cells]) => card(example, cells)));
}

page.onState((state) => {
  const pick = (value, fallback) => (numbers.includes(value) ? value : fallback);
  for (const [side, fallback] of [["left", numbers[0]], ["right", numbers[1] ?? numbers[0]]]) {
    const [select, holder] = [$(`#${side}`), $(`#${side}-rule`)];
    select.value = pick(state[side], fallback);
    select.onchange = () => page.go({ [side]: select.value, class: select.value, symbol: "", all: "" });
    if (holder.dataset.number !== select.value) holder.replaceChildren(...rule(select.value));
    holder.dataset.number = select.value;
  }
  const number = pick(state.class, $("#left").value);
  const name = Object.hasOwn(tree.symbols, state.symbol) ? state.symbol : "";
  showSymbol(number, name);
  showImages(number, name, state.all);
});

$("#all").onclick = () => {
  page.go({ all: "1" });
  $("#examples").children[FIRST_IMAGES].focus();
};
$("#disc").onclick = ({ target }) => target.matches(".dot") && choose(page.state().class, target.dataset.name);
$("#all-rules").append(
  ...numbers.map((n) => make("details", { className: "card" }, make("summary", {}, tree.names[n]), ...rule(n))),
);
const differing = tree.examples.filter((example) => example.answer !== example.teacher);
$("#count").textContent = `They answer differently on ${differing.length} of the ${tree.examples.length} images.`;
$("#disagreements").append(
  ...differing.map((x) =>
    card(x, [], small("rules: ", make("b", { className: "wrong" }, tree.names[x.answer])), small(`model: ${tree.names[x.teacher]}`)),
  ),
);
