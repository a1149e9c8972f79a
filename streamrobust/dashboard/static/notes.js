// The run's notes, as the terminal has them, and a backtest's table.

const CAUTIONS = /^(Note|Bad rows|Late rows|Not used(?! \(ignored)[^:]*):/; // these are never folded away

function showNotes({ notes, table }) {
  const version = JSON.stringify([notes, table]);
  if (byId("notes").version === version) return; // so that text stays selected
  byId("notes").version = version;
  byId("notes").hidden = !notes.length;
  byId("cautions").replaceChildren(...notes.filter((line) => CAUTIONS.test(line)).map(noteLine));
  byId("other-notes").replaceChildren(...notes.filter((line) => !CAUTIONS.test(line)).map(noteLine));
  byId("table").hidden = !table;
  byId("table").replaceChildren(...(table ? figures(table) : []));
}

function noteLine(line) {
  const [, title, text] = line.match(/^(.*?: )?(.*)$/s);
  return element("p", "", element("b", "", title), quoted(text));
}

function figures({ title, columns, rows, note, chosen }) {
  const row = (tag, cells, className) =>
    element("tr", className, ...cells.map((cell) => element(tag, "", quoted(cell))));
  const body = rows.map((cells, i) => row("td", cells, i === chosen ? "good" : ""));
  return [
    element("div", "heading", element("h2", "", title), element("span", "hint", note)),
    element("table", "", element("thead", "", row("th", columns)), element("tbody", "", ...body)),
  ];
}
