function draw(chart) {
  const figure = JSON.parse(chart.dataset.figure);
  // On a touch screen a drag should scroll the page, not zoom the chart.
  if (matchMedia("(pointer: coarse)").matches) figure.layout.dragmode = false;
  figure.layout.uirevision = true; // a zoom outlives new data
  return Plotly.react(chart, figure);
}

for (const chart of document.querySelectorAll(".chart")) {
  // A chart in a card exists only while that is open, so hundreds of cards cost little.
  const card = chart.closest("details");
  card?.addEventListener("toggle", () => (card.open ? draw(chart) : Plotly.purge(chart)));
  if (!card || card.open) draw(chart);
}
