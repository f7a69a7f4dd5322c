const plots = JSON.parse(document.getElementById("plots").textContent);

// Starting plotly.js takes longer than all the rest of the page, so the text is shown first.
function plotly() {
  if (!window.Plotly) {
    const script = document.createElement("script");
    script.textContent = document.getElementById("plotly").textContent;
    document.body.append(script);
  }
  return window.Plotly;
}

// A figure is drawn when it comes into view, with as much room as its legend needs at this width.
async function draw(element) {
  const width = element.clientWidth;
  if (!width || element.dataset.width == width) return;
  element.dataset.width = width;
  const {data, layout} = structuredClone(plots[element.dataset.name]);
  const names = data.filter(trace => trace.showlegend).map(trace => trace.name.length);
  const rows = Math.ceil(names.length / Math.max(1, Math.floor(width / (7.5 * Math.max(0, ...names) + 50))));
  Object.assign(layout, {width, height: layout.meta.plot + 21 * rows + (rows ? 12 : 0)});
  if (width < 420) layout.font.size = 11;
  layout.legend.maxheight = 21 * rows + 20;
  await plotly().newPlot(element, data, layout, {displayModeBar: false});
  element.dataset.drawn = "yes";
}

// A table that is too wide is shown as one card for each row.
function fit(box) {
  box.classList.remove("cards");
  if (box.scrollWidth <= box.clientWidth + 1 && !(box.closest(".ranking") && box.clientWidth < 560)) return;
  const headings = [...box.querySelectorAll("th")].map(heading => heading.textContent);
  for (const cell of box.querySelectorAll("td")) cell.dataset.heading = headings[cell.cellIndex];
  box.classList.add("cards");
}

const nearby = new IntersectionObserver(
  entries => entries.filter(entry => entry.isIntersecting).forEach(entry => draw(entry.target)),
  {rootMargin: "300px"},
);

function refresh() {
  for (const box of document.querySelectorAll(".table")) if (box.checkVisibility()) fit(box);
  nearby.disconnect();
  for (const element of document.querySelectorAll(".plot")) nearby.observe(element);
}

refresh();
document.body.dataset.ready = "yes";
let waiting;
for (const event of ["resize", "toggle"]) {
  addEventListener(event, () => { clearTimeout(waiting); waiting = setTimeout(refresh, 30); }, true);
}

document.getElementById("unfold").onclick = async () => {
  delete document.body.dataset.drawn;
  for (const details of document.querySelectorAll("details")) details.open = true;
  refresh();
  for (const element of document.querySelectorAll(".plot")) {
    await draw(element);
    await new Promise(resolve => setTimeout(resolve)); // lets the reader scroll meanwhile
  }
  document.body.dataset.drawn = "all";
};

// A printer does not scroll or unfold, does not wait, and has a width of its own.
addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll("details:not([open])");
  for (const details of folded) details.open = true;
  document.body.classList.add("printing");
  refresh();
  for (const element of document.querySelectorAll(".plot")) draw(element);
  addEventListener("afterprint", () => {
    for (const details of folded) details.open = false;
    document.body.classList.remove("printing");
    refresh();
  }, {once: true});
});

for (const button of document.querySelectorAll(".save")) {
  const element = button.closest("figure").querySelector(".plot");
  button.onclick = () => plotly().downloadImage(element, {format: "svg", filename: element.dataset.name});
}
