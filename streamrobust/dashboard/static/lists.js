// The totals and the keys.

/** A key of several columns has each value under its column's name. */
function keyName({ key, labels, partition }) {
  const part = ([column, value]) =>
    element("span", "label", element("small", "", quoted(column)), quoted(value));
  return element(
    "span",
    "name",
    ...(labels.length ? labels.map(part) : [element("span", "label", quoted(key || "All rows"))]),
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

/** `isCurrent` is false once the server no longer answers. */
function showTotals(summary, pace, isCurrent) {
  const { rows, alerts, rejected, lag, share, checkpoint_time: saved, now, partitions } = summary;
  const running = summary.status === "running";
  const percent = (part) => (rows && part ? `${percentText(part / rows, 2)} of rows` : "");
  const resumed = summary.resumed ? `after ${whole(summary.resumed)}` : "";
  const incidents = (title, open, all, note) => {
    if (!summary.knows) return [title, "–", "not known"];
    if (!running) return [title, whole(all), open ? `${whole(open)} open at the end` : ""];
    return [`${title}, open ${isCurrent ? "now" : "then"}`, whole(open), note || `${whole(all)} in all`];
  };
  const { critical, critical_open: open, critical_keys: keys } = summary;
  const totals = [
    [
      ...incidents("Critical", open, critical, keys > open && `in ${whole(keys)} keys`),
      running ? open : critical,
    ],
    incidents("Warnings", summary.warnings_open, summary.warnings),
    ["Alerts", whole(alerts), summary.every ? `intervals of ${duration(summary.every)}` : percent(alerts)],
    ["Rows", whole(rows), running && pace !== null ? `${number(pace, 2)} a second` : resumed],
    summary.keyed && [
      "Keys",
      whole(summary.keys),
      summary.dropped_keys ? `${whole(summary.dropped_keys)} dropped` : "",
    ],
    ["Bad rows", whole(rejected), percent(rejected)],
    running && partitions && ["Partitions", whole(partitions.length), partitions.join(", ")],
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

function showKeys({ keys, matches, unsearched, summary, recent }, chosen, choose) {
  fillList(
    byId("keys"),
    keys,
    (key) => key.key_id,
    (button, key) => {
      const { tone, text } = keyState(key, summary.threshold, recent);
      button.className = `key ${tone}`;
      button.ariaCurrent = key.key_id === chosen;
      button.onclick = () => choose(key.key_id);
      button.replaceChildren(
        element("span", "dot"),
        keyName(key),
        sparkline(key.spark, summary.threshold),
        element("span", "state", ...text),
      );
    },
  );
  byId("keys-order").textContent = recent ? "by trouble now" : "worst first";
  byId("keys-note").textContent = [
    matches > keys.length && `And ${whole(matches - keys.length)} more.`,
    !matches && !unsearched && summary.keys && "No key matches.",
    unsearched &&
      `The report leaves out the ${plural(unsearched, "calmest key")}, so those were not searched.`,
  ]
    .filter(Boolean)
    .join(" ");
}

function keyState(key, threshold, recent) {
  const state = (tone, ...text) => ({ tone, text });
  if (key.moved) return state("calm", "Moved to another worker");
  if (key.open && (recent || key.open.critical || !key.critical)) {
    const field = key.open.fields[0]?.field;
    return state(toneOf(key.open), kindText(key.open), field && ": ", field && quoted(field));
  }
  if (!recent && key.critical) return state("bad", `${whole(key.critical)} critical`);
  if (key.retired) return state("calm", "Retired");
  if (2 * key.blank > key.rows) return state("warn", "Most rows have no value");
  if (!key.judged && !key.warnings) return state("calm", recent ? "Not judged yet" : "Not judged");
  if (recent) return state("calm", key.lately >= threshold ? "Recent alert" : "Normal");
  return state("calm", key.warnings ? plural(key.warnings, "warning") : "No incidents");
}

function sparkline(scores, threshold) {
  const shape = (tag, attributes) => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    return made;
  };
  const svg = shape("svg", { class: "spark", viewBox: "0 0 72 20", "aria-hidden": "true" });
  scores.forEach((score, i) => {
    const height = clamp(Math.round((7 * score) / threshold), 1, 20);
    const x = 72 - 2 * (scores.length - i);
    svg.append(
      shape("rect", { x, y: 20 - height, width: 1.5, height, class: score >= threshold ? "over" : "" }),
    );
  });
  return svg;
}
