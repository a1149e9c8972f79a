// The run's notes, as the terminal has them, and a backtest's table.

const CAUTIONS = /^(Note|Bad rows|Late rows|Not used(?! \(ignored)[^:]*):/; // these are never folded away

function showNotes({ notes, table, chosen }) {
  const version = JSON.stringify([notes, table]);
  if (byId("notes").version === version) return; // so that text stays selected
  byId("notes").version = version;
  byId("notes").hidden = !notes.length;
  byId("cautions").replaceChildren(...notes.filter((line) => CAUTIONS.test(line)).map(noteLine));
  byId("other-notes").replaceChildren(...notes.filter((line) => !CAUTIONS.test(line)).map(noteLine));
  byId("table").hidden = !table.length;
  if (table.length) byId("figures").replaceChildren(...figures(table, chosen));
}

function noteLine(line) {
  const [, title, text] = line.match(/^(.*?: )?(.*)$/s);
  return element("p", element("b", title), quoted(text));
}

function figures(table, chosen) {
  const title = (name) =>
    element("th", capitalised(name.replace("key_week", "key and week").replaceAll("_", " ")));
  const cell = (value) => element("td", value === null ? "–" : number(value, 10));
  const rows = table.map((row, i) =>
    element(i === chosen ? "tr.good" : "tr", ...Object.values(row).map(cell)),
  );
  return [element("tr", ...Object.keys(table[0]).map(title)), ...rows];
}
