const list = document.getElementById("incidents");
const cards = [...list.children]; // in the order of the overview's dots

function draw(chart) {
  const figure = JSON.parse(chart.dataset.figure);
  // On a touch screen a drag should scroll the page, not zoom the chart.
  if (matchMedia("(pointer: coarse)").matches) figure.layout.dragmode = false;
  return Plotly.newPlot(chart, figure);
}

for (const card of cards) {
  // A chart exists only while its card is open, so hundreds of cards cost little.
  const chart = card.querySelector(".chart");
  const update = () => (card.open ? draw(chart) : Plotly.purge(chart));
  card.addEventListener("toggle", update);
  if (card.open) update();

  const copy = card.querySelector(".expression button");
  copy?.addEventListener("click", async () => {
    const expression = card.querySelector(".expression code");
    getSelection().selectAllChildren(expression);
    await navigator.clipboard.writeText(expression.textContent);
    copy.textContent = "Copied";
    setTimeout(() => (copy.textContent = "Copy for tcpdump"), 1500);
  });
}

const overview = document.getElementById("overview");
if (overview) {
  draw(overview).then(() =>
    overview.on("plotly_click", ({ points }) => {
      const card = cards[points[0].pointIndex];
      card.hidden = false;
      card.open = true;
      card.scrollIntoView();
    }),
  );

  document.getElementById("search").addEventListener("input", ({ target }) => {
    const wanted = target.value.trim().toLowerCase();
    for (const card of cards) card.hidden = !card.dataset.search.includes(wanted);
    document.getElementById("no-match").hidden = cards.some((card) => !card.hidden);
  });

  document.getElementById("order").addEventListener("change", ({ target }) => {
    list.append(...[...cards].sort((a, b) => b.dataset[target.value] - a.dataset[target.value]));
  });
}
