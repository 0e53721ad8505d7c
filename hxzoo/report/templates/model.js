const form = document.querySelector("form");
const fields = form.elements;
const cards = [...document.querySelectorAll("#cards .card")];

function filter() {
  const text = fields.file.value.toLowerCase();
  for (const card of cards) {
    card.hidden =
      ["truth", "predicted"].some((key) => ![card.dataset[key], ""].includes(fields[key].value)) ||
      (fields.wrong.checked && !card.classList.contains("wrong")) ||
      !card.querySelector(".file").textContent.toLowerCase().includes(text);
  }
  fields.count.value = `${cards.filter((card) => !card.hidden).length} of ${cards.length}`;
}

form.oninput = form.onchange = filter;
form.onsubmit = () => false;
for (const cell of document.querySelectorAll("td button")) {
  cell.onclick = () => {
    form.reset();
    fields.truth.value = cell.dataset.truth;
    fields.predicted.value = cell.dataset.predicted;
    filter();
    document.getElementById("predictions").scrollIntoView();
  };
}
filter();
