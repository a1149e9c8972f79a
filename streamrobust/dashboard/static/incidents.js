// The cards: one for each critical group, the warnings folded away, and a backtest's mistakes above them.

const FIELDS_TOLD = 3;
const KINDS = {
  outlier: "Outlier",
  "change of regime": "Change of regime",
  stuck: "Stuck",
  missing: "Missing",
  silent: "Silent",
  missed: "Missed fault",
};

const kindText = ({ kind }) => KINDS[kind] ?? kind;
const toneOf = ({ kind, critical }) => (kind === "missed" ? "fault" : critical ? "bad" : "warn");
const worstFirst = (a, b) => b.magnitude - a.magnitude || b.peak_score - a.peak_score;

/** `counts` says how many there have been in all, since not all are listed. */
function showIncidents({ incidents, missed, counts }, { summary, recent, focus, groups }, choose) {
  const order = recent
    ? (a, b) => b.group_open - a.group_open || (a.group_open ? worstFirst(a, b) : b.start - a.start)
    : worstFirst;
  const ordered = [...incidents].sort(order);
  const [critical, warnings] = [true, false].map((kind) => ordered.filter((it) => it.critical === kind));
  const [wrong, right] = [true, false].map((kind) => critical.filter((it) => it.false === kind));
  const fill = (button, incident) => {
    const isFocused = incident.id === focus?.id || (incident.critical && incident.group === focus?.group);
    const version = JSON.stringify([incident, isFocused]);
    button.ariaCurrent = isFocused;
    if (button.version === version) return;
    if (isFocused && toneOf(incident) === "warn" && !button.wasFocused) byId("warnings").open = true;
    [button.version, button.wasFocused] = [version, isFocused];
    button.className = `card ${toneOf(incident)}`;
    button.replaceChildren(...card(incident, summary), ...printedMembers(groups?.[incident.group]));
  };
  const lists = { missed, false: wrong, critical: right, "warning-cards": warnings };
  for (const [id, items] of Object.entries(lists)) fillList(byId(id), items, choose, fill);

  const warned = Math.max(counts.warnings, warnings.length);
  const open = warnings.filter((incident) => incident.open).length;
  showTexts({
    "incidents-order":
      incidents.length > 1 &&
      (recent ? "Open ones come first, then the latest." : "Incidents are listed worst first."),
    "missed-title": missed.length && `${plural(missed.length, "missed fault")}, by time`,
    "false-title": wrong.length && plural(wrong.length, "false page"),
    "critical-title": (missed.length || wrong.length) && right.length && "Pages that caught a fault",
    "critical-note": critical.length ? leftOut(critical.length, counts.critical) : noneText(counts, summary),
    "warnings-title": plural(warned, "warning") + (open ? `, ${whole(open)} open` : ""),
    "warnings-note": leftOut(warnings.length, warned),
  });
  byId("warnings").hidden = !warned;
}

function noneText({ critical, warnings }, { knows, doubt }) {
  if (critical) return leftOut(0, critical);
  if (!knows) return "Nothing is known yet.";
  const none = `No ${warnings ? "critical " : ""}incidents`;
  return doubt ? `${none} found, but see the note at the top.` : `${none}.`;
}

function leftOut(listed, all) {
  if (listed >= all) return "";
  if (!listed) return `${whole(all)} left out, to keep the list short.`;
  return `These are the worst and the latest ${whole(listed)} of ${whole(all)}.`;
}

/** The chosen incident stands above its charts, with a button for each incident of its group. */
function showFocus({ focus, members, summary }, choose) {
  byId("focus").hidden = !focus;
  if (!focus) return;
  const others = members.length > 1 ? members : [];
  const listed = new Set(others.map((it) => it.key_id)).size;
  byId("focus-card").className = `card ${toneOf(focus)}`;
  byId("focus-card").replaceChildren(...card(focus, summary, { named: false }));
  const share = listed < focus.members ? `, ${whole(listed)} of ${whole(focus.members)}` : "";
  showTexts({ "members-title": others.length && `In this group${share}:` });
  fillList(byId("members"), others, choose, (button, member) => {
    const field = member.fields[0]?.field ?? kindText(member).toLowerCase();
    button.className = member.open ? "bad" : "calm";
    button.ariaCurrent = member.id === focus.id;
    button.title = member.open ? "Open" : "Closed";
    button.replaceChildren(element("span.dot"), keyName(member), element("small", quoted(field)));
  });
}

function card(incident, summary, { named = true } = {}) {
  const facts = (...texts) =>
    element("small.facts", ...texts.filter(Boolean).map((text) => element("span", text)));
  const { start, end, start_row: row, partition, alerts, magnitude, open } = incident;
  const place = placeText(summary.timed, partition, start, open ? start : end);
  const state = open ? "Open" : incident.group_open && "Open in other keys";
  return [
    element(
      "span.row",
      element("span.kind", kindText(incident)),
      incident.false && element("span.open", "False page"),
      state && element("span.open", state),
      element("span.length", lengthText(incident, summary)),
    ),
    named && (summary.keyed || partition !== null) && keyName(incident),
    ...explanation(incident, summary),
    groupLine(incident, summary),
    facts(open ? `Since ${place}` : capitalised(place)),
    row !== undefined &&
      facts(
        summary.timed && capitalised(placeText(false, partition, row, row)),
        !open && alerts > 1 && plural(alerts, "alert"),
        magnitude ? `magnitude ${number(magnitude, 2)}` : alerts && `score ${scoreText(incident.peak_score)}`,
      ),
  ].filter(Boolean);
}

/** Such as "Leads 6 keys, all with zone north". */
function groupLine({ id, group, members, shared, scope }, { keyed }) {
  if (scope && keyed) {
    const whose = scope === "*" ? "all keys" : quoted(scope);
    return element("span.group", "A fault of ", whose, ", of which this one scored highest");
  }
  if (!(members > 1)) return null;
  const label = ([name, value], i) => [
    i ? " and " : ", all with ",
    quoted(name),
    " ",
    element("b", quoted(value)),
  ];
  return element(
    "span.group",
    id === group ? "Leads " : "One of ",
    element("b", plural(members, "key")),
    ...shared.flatMap(label),
  );
}

/** On paper nothing can be clicked, so a group's card names its keys. */
function printedMembers(members = []) {
  const keys = [...new Set(members.map((it) => it.key))];
  return keys.length > 1
    ? [element("small.on-paper", ...keys.flatMap((key, i) => [i && "; ", quoted(key)]))]
    : [];
}

function lengthText({ start, end, open, kind }, { timed, every }) {
  const last = kind === "missed" ? 0 : every;
  if (end <= start) return open || kind === "missed" ? "" : every ? duration(every) : "1 row";
  const length = timed ? duration(end - start + (last ?? 0)) : plural(end - start + 1, "row");
  return open ? `${length} so far` : length;
}

/** A line for each field. Those past the first few show when the card is chosen, and in print. */
function explanation(incident, summary) {
  if (incident.kind === "silent")
    return [element("span.reason", incident.open ? "Sends no rows" : "Sent no rows")];
  const lines = incident.fields.map((item) => reason(incident, item, summary));
  const others = lines.slice(FIELDS_TOLD);
  for (const line of others) line.classList.add("further");
  return [...lines, others.length && element("small.more", `Show ${plural(others.length, "more field")}`)];
}

/** One line of an explanation, such as "heat 95 ↑ expected 60". */
function reason({ kind, open }, { field, value = null, expected = null, category = null }, summary) {
  const unit = unitOf(field, summary);
  const line = (...parts) => element("span.reason", element("b", quoted(field)), ...parts);
  if (category !== null) return line(" ", quoted(category), element("small", " is rare"));
  if (kind === "missing") return line(` ${open ? "has" : "had"} no values`);
  if (value === null) return line();
  if (kind === "stuck") return line(` ${open ? "stays" : "stayed"} at ${unit.text(value, 6)}`);
  if (expected === null) return line(` ${unit.text(value, 6)}`);
  const arrow = value > expected ? "↑" : value < expected ? "↓" : "=";
  const text = unit.text(value, digitsBetween(value, expected));
  return line(` ${text} ${arrow} `, element("small", expectedText(value, expected, unit)));
}
