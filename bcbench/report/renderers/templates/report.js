"use strict";

for (const overview of document.querySelectorAll(".board")) {
  const body = overview.querySelector("tbody");
  const rows = [...body.rows];
  const headings = [...overview.querySelectorAll("th")];

  overview.querySelector("input").addEventListener("input", (event) => {
    const words = event.target.value.toLowerCase().split(/\s+/);
    for (const row of rows) {
      const names = [...row.querySelectorAll("td:not(.figure)")].map((cell) => cell.textContent.toLowerCase());
      row.hidden = !words.every((word) => names.some((name) => name.includes(word)));
    }
    overview.querySelector("output").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length} rows`;
  });

  headings.forEach((heading, column) => heading.addEventListener("click", () => {
    const isNumeric = heading.classList.contains("figure");
    const previousOrder = heading.getAttribute("aria-sort");
    const descending = previousOrder ? previousOrder === "ascending" : isNumeric;
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
    body.append(...[...rows].sort((first, second) => {
      const [a, b] = [first.cells[column], second.cells[column]];
      const sign = descending ? -1 : 1;
      if (!isNumeric) return sign * a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
      const [x, y] = [Number(a.dataset.value), Number(b.dataset.value)];
      // Cells with no score go last, whichever way the rest are sorted.
      return Number.isNaN(x) || Number.isNaN(y) ? Number.isNaN(x) - Number.isNaN(y) : sign * (x - y);
    }));
  }));
}

for (const button of document.querySelectorAll(".copy")) {
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(button.dataset.latex);
    } catch {
      // A page served without TLS has no clipboard interface.
      const area = Object.assign(document.createElement("textarea"), { value: button.dataset.latex });
      button.after(area);
      area.select();
      document.execCommand("copy");
      area.remove();
    }
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy LaTeX"), 1500);
  });
}
