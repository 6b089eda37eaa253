const find = document.getElementById("find");
const roomy = document.getElementById("roomy");
const nodes = [...document.querySelectorAll(".node")].map((element) => ({
  element,
  terms: element.dataset.terms.toLowerCase().split(" "),
  free: Number(element.dataset.free),
}));

function filter() {
  const query = find.value.trim().toLowerCase();
  // A whole name finds only itself, so that r1 does not bring up r10.
  const whole = nodes.some((node) => node.terms.includes(query));
  let count = 0;
  let free = 0;
  for (const node of nodes) {
    const named = node.terms.some((term) => (whole ? term === query : term.includes(query)));
    const found = named && (node.free > 0 || !roomy.checked);
    node.element.classList.toggle("dim", !found);
    count += found;
    free += found ? node.free : 0;
  }
  for (const area of document.querySelectorAll(".area")) {
    area.hidden = !area.querySelector(".node:not(.dim)");
  }
  document.getElementById("found").value =
    query || roomy.checked ? `${count} of ${nodes.length} nodes, ${free} GPUs free` : "";
}

find.addEventListener("input", filter);
roomy.addEventListener("change", filter);
document.addEventListener("click", (event) => {
  const term = event.target.closest("[data-term]")?.dataset.term;
  if (term) {
    find.value = find.value === term ? "" : term;
    filter();
  }
});
