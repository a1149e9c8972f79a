// The totals, the keys and the incidents.

const FIELDS_TOLD = 3;
const KINDS = {
  outlier: { tone: "outlier", title: "Outlier" },
  "change of regime": { tone: "regime", title: "Change of regime", short: "Regime" },
  stuck: { tone: "stuck", title: "Stuck" },
  missing: { tone: "missing", title: "Missing" },
};

const keyText = (key) => key || "All rows";
const incidentId = (incident) => JSON.stringify([incident.id, incident.incident]);

function keyName({ key, partition }) {
  return element(
    "span",
    "name",
    quoted(keyText(key)),
    partition !== null && element("small", "", `partition ${partition}`),
  );
}

/** Fill a list with buttons. Each item keeps its own from one update to the next, and with it the focus. */
function fillList(list, items, identify, fill) {
  const spare = new Map([...list.children].map((button) => [button.value, button]));
  const buttons = items.map((item) => {
    const button = spare.get(identify(item)) ?? element("button");
    spare.delete((button.value = identify(item)));
    fill(button, item);
    return button;
  });
  const focused = document.activeElement;
  for (const button of spare.values()) button.remove();
  buttons.forEach(
    (button, i) => list.children[i] === button || list.insertBefore(button, list.children[i] ?? null),
  );
  if (buttons.includes(focused)) focused.focus({ preventScroll: true });
}

function showTotals(summary, pace) {
  const { rows, alerts, rejected, lag, share, checkpoint_time: saved, now } = summary;
  const running = summary.status === "running";
  const percent = (part) => (rows && part ? `${number((100 * part) / rows, 2)}% of rows` : "");
  const resumed = summary.resumed ? `after ${whole(summary.resumed)}` : "";
  const totals = [
    ["Open incidents", whole(summary.open), `${whole(summary.closed)} closed`, summary.open > 0],
    ["Alerts", whole(alerts), percent(alerts)],
    ["Rows", whole(rows), running && pace !== null ? `${number(pace, 2)} a second` : resumed],
    summary.key && [
      "Keys",
      whole(summary.keys),
      summary.dropped_keys ? `${whole(summary.dropped_keys)} dropped` : "",
    ],
    ["Bad rows", whole(rejected), percent(rejected)],
    running && lag !== null && ["Lag", whole(lag), "rows"],
    running && share !== null && ["Read", `${Math.floor(100 * share)}%`, ""],
    running && saved !== null && ["Checkpoint", duration(Math.round(now - saved)), "ago"],
  ];
  const tile = ([title, value, note, isBad]) =>
    element(
      "div",
      isBad ? "bad" : "",
      element("dt", "", title),
      element("dd", "", element("b", "", value), element("small", "", note)),
    );
  byId("totals").replaceChildren(...totals.filter(Boolean).map(tile));
}

function showKeys({ keys, matches, summary, recent }, chosen, choose) {
  fillList(
    byId("keys"),
    keys,
    (key) => key.id,
    (button, key) => {
      const { tone, text } = keyState(key, summary.threshold, recent);
      button.className = `key ${tone}`;
      button.title = key.key;
      button.ariaCurrent = key.id === chosen;
      button.onclick = () => choose(key.id);
      button.replaceChildren(
        element("span", "dot"),
        keyName(key),
        sparkline(key.spark, summary.threshold),
        element("span", "state", ...text),
      );
    },
  );
  byId("keys-order").textContent = recent ? "by trouble now" : "by worst trouble";
  byId("keys-note").textContent = !matches
    ? "No key matches."
    : matches > keys.length
      ? `And ${whole(matches - keys.length)} more.`
      : "";
}

function keyState(key, threshold, recent) {
  if (key.open) {
    const { tone, title, short = title } = KINDS[key.open.kind];
    return { tone, text: [`${short}: `, quoted(key.open.fields[0]?.field ?? "")] };
  }
  if (recent) return { tone: "calm", text: [key.lately >= threshold ? "Recent incident" : "Normal"] };
  if (key.alerts)
    return { tone: "calm", text: [`Peak ${scoreText(key.peak)} · ${plural(key.alerts, "alert")}`] };
  return { tone: "calm", text: [key.worst ? "Stuck or missing" : "No alerts"] };
}

function sparkline(scores, threshold) {
  const shape = (tag, attributes) => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    return made;
  };
  const svg = shape("svg", { class: "spark", viewBox: "0 0 72 26", "aria-hidden": "true" });
  scores.forEach((score, i) => {
    const height = clamp(Math.round((9 * score) / threshold), 1, 26);
    const x = 72 - 2 * (scores.length - i);
    svg.append(
      shape("rect", { x, y: 26 - height, width: 1.5, height, class: score >= threshold ? "over" : "" }),
    );
  });
  return svg;
}

function showIncidents(incidents, { summary, recent }, focused, focus) {
  const ordered = [...incidents].sort(
    (a, b) => b.open - a.open || (recent && !a.open ? b.order - a.order : b.severity - a.severity),
  );
  fillList(byId("incidents"), ordered, incidentId, (button, incident) => {
    button.ariaCurrent = button.value === focused;
    button.onclick = () => focus(incident);
    if (button.order === incident.order) return;
    const { tone, title } = KINDS[incident.kind];
    const name = summary.key || incident.partition !== null ? keyName(incident) : element("span", "name");
    button.order = incident.order;
    button.className = `card ${tone}`;
    button.replaceChildren(
      element(
        "span",
        "row",
        element("span", "kind", title),
        name,
        incident.open && element("span", "open", "Open"),
      ),
      ...explanation(incident),
      element(
        "small",
        "facts",
        ...incidentFacts(incident, summary.timed).map((fact) => element("span", "", fact)),
      ),
    );
  });
}

function incidentFacts(incident, timed) {
  const [start, end] = extentOf(incident, timed);
  const place = placeText(timed, incident.partition, start, incident.open ? start : end);
  const peak = scoreText(incident.peak_score);
  const alerts =
    incident.alerts > 1
      ? `${whole(incident.alerts)} alerts, peak ${peak}`
      : incident.alerts && `score ${peak}`;
  return [incident.open ? `Since ${place}` : place[0].toUpperCase() + place.slice(1), alerts].filter(Boolean);
}

function explanation(incident) {
  const told = incident.fields.slice(0, FIELDS_TOLD);
  const others = incident.fields.length - told.length;
  const rest = others ? [element("small", "", ` and ${plural(others, "more field")}`)] : [];
  if (incident.kind !== "missing") return [...told.map((item) => reason(incident, item)), ...rest];
  const names = told.flatMap(({ field }, i) => [i > 0 && ", ", element("b", "", quoted(field))]);
  return [element("span", "reason", incident.open ? "No values of " : "A gap in ", ...names, ...rest)];
}

/** One line of an explanation, such as "heat 95 ↑ expected 60". */
function reason(incident, { field, value = null, expected = null }) {
  const line = (...parts) => element("span", "reason", element("b", "", quoted(field)), ...parts);
  if (value === null) return line();
  if (incident.kind === "stuck") return line(` ${incident.open ? "stays" : "stayed"} at ${number(value, 6)}`);
  if (expected === null) return line(` ${number(value, 6)}`);
  const digits = digitsBetween(value, expected);
  const arrow = value > expected ? "↑" : value < expected ? "↓" : "=";
  return line(
    ` ${number(value, digits)} ${arrow} `,
    element("small", "", `expected ${number(expected, digits)}`),
  );
}
