const form = document.querySelector("form");
const fields = form.elements;
const cards = [...document.querySelectorAll("#cards .card")];
const count = document.getElementById("count");
const rest = document.getElementById("rest");
const CHOICES = ["truth", "predicted"];
const FLAGS = ["wrong", "unfamiliar"];
const CLEARED = { truth: "", predicted: "", wrong: "", unfamiliar: "", file: "", show: "" };
const AT_FIRST = 12;
const plain = (text) => text.normalize("NFKC").toLowerCase().replaceAll("\\", "/").trim();

// An evidence map lies over a second view of its image, which the file holds only once.
for (const under of document.querySelectorAll(".layered img:first-child")) {
  under.src = under.closest(".card").querySelector(".original").src;
}

page.onState((state) => {
  for (const key of CHOICES) {
    fields[key].value = state[key] ?? "";
    fields[key].selectedIndex = Math.max(fields[key].selectedIndex, 0);
  }
  for (const key of FLAGS) fields[key].checked = key in state;
  if (fields.file.value !== (state.file ?? "")) fields.file.value = state.file ?? "";

  const text = plain(fields.file.value);
  const show = Number(state.show) > 0 ? Number(state.show) : AT_FIRST;
  let matches = 0;
  for (const card of cards) {
    card.hidden =
      CHOICES.some((key) => fields[key].value && !card.dataset[key].split(" ").includes(fields[key].value)) ||
      FLAGS.some((key) => fields[key].checked && !card.classList.contains(key)) ||
      !plain(card.dataset.title).includes(text);
    card.classList.toggle("later", !card.hidden && ++matches > show);
  }
  count.textContent = matches
    ? `${matches} of the ${cards.length} images on this page match.`
    : "No image matches. Press Reset to see them all.";
  rest.hidden = matches <= show;
  rest.value = Math.min(matches, 4 * show);
  rest.textContent = `${show} of ${matches} are shown. Show ${rest.value < matches ? rest.value : "all"}`;
  for (const cell of document.querySelectorAll("#matrix button")) {
    cell.ariaPressed = CHOICES.every((key) => cell.dataset[key] === state[key]);
  }
});

form.oninput = ({ target }) => {
  const value = target.type === "checkbox" ? (target.checked ? "1" : "") : target.value;
  page.go({ [target.name]: value, show: "", at: "predictions" }, { replace: target === fields.file });
};
form.onchange = (event) => event.target !== fields.file && form.oninput(event);
form.onsubmit = () => false;
form.onreset = () => (page.go(CLEARED), false);
rest.onclick = () => {
  const next = document.querySelector("#cards .later");
  page.go({ show: rest.value }, { replace: true });
  next.focus({ preventScroll: true });
};
for (const cell of document.querySelectorAll("#matrix button")) {
  cell.onclick = () => {
    page.go({ ...CLEARED, ...cell.dataset, at: "predictions" });
    page.show(document.getElementById("predictions"));
    count.tabIndex = -1;
    count.focus({ preventScroll: true });
  };
}
