const LONGEST_PRINTED_TABLE = 150;
const names = new Intl.Collator(undefined, { numeric: true });

// A p such as "< 0.001" sorts before 0.001.
function numberOf(text) {
  if (text === "True" || text === "False") return Number(text === "True");
  return text.startsWith("<") ? 0 : Number(text);
}

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const isNumber = heading.classList.contains("number");
  const entries = [...body.rows].map((row) => [row.cells[heading.cellIndex].textContent, row]);
  entries.sort(([a], [b]) => {
    // Empty cells come last either way.
    if (!a || !b) return !a - !b;
    return sign * (isNumber ? numberOf(a) - numberOf(b) : names.compare(a, b));
  });
  body.replaceChildren();
  body.append(...entries.map(([, row]) => row));
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
}

for (const heading of document.querySelectorAll("th")) {
  if (heading.closest("table").tBodies[0].rows.length < 3) continue;
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  heading.append(button);
  heading.addEventListener("click", () => sortBy(heading));
}

let openedForPrint = [];
addEventListener("beforeprint", () => {
  const folded = [...document.querySelectorAll("details:not([open])")];
  openedForPrint = folded.filter(
    (part) => part.querySelectorAll("tbody tr").length <= LONGEST_PRINTED_TABLE,
  );
  for (const part of openedForPrint) part.open = true;
});
addEventListener("afterprint", () => {
  for (const part of openedForPrint) part.open = false;
});
