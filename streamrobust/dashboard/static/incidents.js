// The list of incidents: the critical ones, and under them the warnings, folded away.

const FIELDS_TOLD = 3;
const KINDS = {
  outlier: "Outlier",
  "change of regime": "Change of regime",
  stuck: "Stuck",
  missing: "Missing",
  silent: "Silent",
};

const kindText = ({ kind }) => KINDS[kind] ?? kind;
const toneOf = (incident) => (incident.critical ? "bad" : "warn");
const incidentId = ({ id, incident }) => JSON.stringify([id, incident]);

/** `counts` says how many there have been in all, since not all are listed. */
function showIncidents(incidents, counts, { summary, recent }, focused, focus) {
  const ordered = [...incidents].sort(
    (a, b) => b.open - a.open || (recent && !a.open ? b.order - a.order : b.weight - a.weight),
  );
  const [critical, warnings] = [true, false].map((kind) => ordered.filter((it) => it.critical === kind));
  const fill = (button, incident) => {
    const isFocused = button.value === focused;
    const version = [summary.started, incident.order, incident.end, isFocused].join();
    button.ariaCurrent = isFocused;
    button.onclick = () => focus(incident);
    if (button.version === version) return;
    if (isFocused && !incident.critical && !button.wasFocused) byId("warnings").open = true;
    [button.version, button.wasFocused] = [version, isFocused];
    button.className = `card ${toneOf(incident)}`;
    button.replaceChildren(...card(incident, summary));
  };
  fillList(byId("critical"), critical, incidentId, fill);
  fillList(byId("warning-cards"), warnings, incidentId, fill);

  const warned = Math.max(counts.all - counts.critical, warnings.length);
  const open = warnings.filter((incident) => incident.open).length;
  byId("critical-note").textContent = counts.critical
    ? leftOut(critical.length, counts.critical)
    : `No ${warned ? "critical " : ""}incidents.`;
  byId("warnings").hidden = !warned;
  byId("warnings-title").textContent = plural(warned, "warning") + (open ? `, ${whole(open)} open` : "");
  byId("warnings-note").textContent = leftOut(warnings.length, warned);
}

function leftOut(listed, all) {
  if (listed >= all) return "";
  if (!listed) return `${whole(all)} left out, to keep the page small.`;
  return `These are the worst and the latest ${whole(listed)} of ${whole(all)}.`;
}

function card(incident, summary) {
  const hasName = summary.key || incident.partition !== null;
  const facts = (...texts) =>
    element("small", "facts", ...texts.filter(Boolean).map((text) => element("span", "", text)));
  const { start, end, start_row: row, partition, alerts } = incident;
  const place = placeText(summary.timed, partition, start, incident.open ? start : end);
  const peak = scoreText(incident.peak_score);
  return [
    element(
      "span",
      "row",
      element("span", "kind", kindText(incident)),
      incident.open && element("span", "open", "Open"),
      element("span", "length", lengthText(incident, summary)),
    ),
    hasName && keyName(incident),
    ...explanation(incident),
    facts(incident.open ? `Since ${place}` : capitalised(place)),
    facts(
      summary.timed && capitalised(placeText(false, partition, row, row)),
      alerts > 1 ? `${whole(alerts)} alerts, peak ${peak}` : alerts && `score ${peak}`,
    ),
  ].filter(Boolean);
}

function lengthText({ start, end, open }, { timed, every }) {
  if (end <= start) return open ? "" : every ? duration(every) : "1 row";
  const length = timed ? duration(end - start + (every ?? 0)) : plural(end - start + 1, "row");
  return open ? `${length} so far` : length;
}

/** A line for each field. Those past the first few show when the card is chosen, and in print. */
function explanation(incident) {
  if (incident.kind === "silent")
    return [element("span", "reason", incident.open ? "Sends no rows" : "Sent no rows")];
  const lines = incident.fields.map((item) => reason(incident, item));
  const others = lines.slice(FIELDS_TOLD);
  for (const line of others) line.classList.add("further");
  return [...lines, others.length && element("small", "more", `Show ${plural(others.length, "more field")}`)];
}

/** One line of an explanation, such as "heat 95 ↑ expected 60". */
function reason({ kind, open }, { field, value = null, expected = null, category = null }) {
  const line = (...parts) => element("span", "reason", element("b", "", quoted(field)), ...parts);
  if (category !== null) return line(" ", quoted(category), element("small", "", " is rare"));
  if (kind === "missing") return line(` ${open ? "has" : "had"} no values`);
  if (value === null) return line();
  if (kind === "stuck") return line(` ${open ? "stays" : "stayed"} at ${number(value, 6)}`);
  if (expected === null) return line(` ${number(value, 6)}`);
  const digits = digitsBetween(value, expected);
  const arrow = value > expected ? "↑" : value < expected ? "↓" : "=";
  return line(
    ` ${number(value, digits)} ${arrow} `,
    element("small", "", `expected ${number(expected, digits)}`),
  );
}
