const EXAMPLES = 16;
const $ = (selector) => document.querySelector(selector);
const lists = [...document.querySelectorAll("#columns ul")];
const className = (number) => tree.classes[number].name;
const below = (node) => [node, ...node.children.flatMap(below)];

// Strings among the children become text, never markup.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const caption = (text) => element("div", { className: "small", title: text }, text);

function entry(node, path, chosen) {
  const label = element("div", {}, element("span", {}, node.name));
  if (node.share) label.append(caption(`${(100 * node.share).toFixed(1)}% of tokens`));
  const picture = node.picture ? element("img", { src: node.picture, alt: "" }) : "";
  const onclick = () => show([...path, node]);
  return element("li", {}, element("button", { onclick, ariaPressed: chosen }, picture, label));
}

function card(example, held, ...lines) {
  const cells = element("div", {}, ...held.map((on) => element("i", { className: on ? "on" : "" })));
  cells.style.setProperty("--side", tree.grid);
  const picture = element("img", { src: example.picture, alt: example.name });
  const tokens = element("div", { className: "tokens" }, picture, cells);
  return element("figure", { className: "card" }, tokens, ...[...lines, example.name].map(caption));
}

function showExamples(root, node) {
  const scored = tree.examples
    .filter((example) => tree.classes[example.class] === root)
    .map((example) => {
      const held = node === root ? [] : example.symbols[node.level].map((n) => n === node.number);
      const match = Math.max(...example.matches.filter((_, token) => held[token]));
      return { example, held, score: node === root ? -example.uncertainty : match };
    })
    .filter(({ score }) => score > -Infinity)
    .sort((a, b) => b.score - a.score);
  const where = node === root ? "" : ` and hold ${node.name}, at the tokens that are marked`;
  $("#about").textContent = `${scored.length} images go to ${root.name}${where}. The clearest come first.`;
  $("#examples").replaceChildren(...scored.slice(0, EXAMPLES).map((x) => card(x.example, x.held)));
}

function pathTo(node, name) {
  if (node.rule && node.name === name) return [node];
  const rest = node.children.map((child) => pathTo(child, name)).find(Boolean);
  return rest && [node, ...rest];
}

// `path` is a class, and then the symbols that were chosen under it.
function show(path) {
  const [root, node] = [path[0], path.at(-1)];
  lists.forEach((list, depth) => {
    const nodes = depth ? (path[depth - 1]?.children ?? []).toSorted((a, b) => b.share - a.share) : tree.classes;
    const focused = [...list.children].indexOf(document.activeElement.parentNode);
    list.replaceChildren(...nodes.map((n) => entry(n, path.slice(0, depth), n === path[depth])));
    list.children[focused]?.firstChild.focus();
  });
  Object.assign($("#chosen img"), { hidden: !node.picture }, node.picture && { src: node.picture });
  const rules = [...path.slice(1), ...node.children].map((symbol) => symbol.rule);
  $("#rules").textContent = rules.join("\n") || "No training image went to this class.";
  const lit = new Set([...path, ...below(node)].filter((n) => n.rule).map((n) => n.name));
  for (const mark of document.querySelectorAll("#disc [data-name]")) {
    const { name } = mark.dataset;
    mark.classList.toggle("on", lit.has(name));
    mark.classList.toggle("chosen", node !== root && name === node.name);
    mark.onclick = () => show(pathTo(root, name) ?? path);
  }
  showExamples(root, node);
}

const differing = tree.examples.filter((example) => example.class !== example.teacher);
$("#count").textContent = `On ${differing.length} of the ${tree.examples.length} images, the two answer differently.`;
$("#disagreements").append(
  ...differing.map((x) => card(x, [], `tree: ${className(x.class)}`, `teacher: ${className(x.teacher)}`)),
);
const first = tree.classes.find((root) => root.children.length) ?? tree.classes[0];
const opening = [first];
while (opening.at(-1).children[0]?.children.length) {
  opening.push(opening.at(-1).children.reduce((a, b) => (b.share > a.share ? b : a)));
}
show(opening);
