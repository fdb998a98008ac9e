const list = document.getElementById("incidents");
const cards = [...list.children]; // in the order of the overview's dots

for (const card of cards) {
  const copy = card.querySelector(".expression button");
  copy?.addEventListener("click", async () => {
    const expression = card.querySelector(".expression code");
    getSelection().selectAllChildren(expression);
    await navigator.clipboard.writeText(expression.textContent);
    copy.textContent = "Copied";
    setTimeout(() => (copy.textContent = "Copy for tcpdump"), 1500);
  });
}

const overview = document.querySelector("#overview .chart");
if (overview) {
  overview.on("plotly_click", ({ points }) => {
    const card = cards[points[0].pointIndex];
    card.hidden = false;
    card.open = true;
    card.scrollIntoView();
  });

  document.getElementById("search").addEventListener("input", ({ target }) => {
    const wanted = target.value.trim().toLowerCase();
    for (const card of cards) card.hidden = !card.dataset.search.includes(wanted);
    document.getElementById("no-match").hidden = cards.some((card) => !card.hidden);
  });

  document.getElementById("order").addEventListener("change", ({ target }) => {
    list.append(...[...cards].sort((a, b) => b.dataset[target.value] - a.dataset[target.value]));
  });
}
