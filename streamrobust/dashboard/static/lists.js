// The totals and the keys.

/** A key of several columns has each value under its column's name. */
function keyName({ key, labels, partition }) {
  const part = ([column, value]) => element("span.label", element("small", quoted(column)), quoted(value));
  return element(
    "span.name",
    ...(labels.length ? labels.map(part) : [element("span.label", quoted(key || "All rows"))]),
    partition !== null && element("small", `partition ${partition}`),
  );
}

/** Fill a list with buttons. Each item keeps its own from one update to the next, and with it the focus. */
function fillList(list, items, choose, fill) {
  const spare = new Map([...list.children].map((button) => [button.value, button]));
  const buttons = items.map((item) => {
    const id = item.id ?? item.key_id;
    const button = Object.assign(spare.get(id) ?? element("button"), {
      value: id,
      onclick: () => choose(item),
    });
    spare.delete(id);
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
  const { critical, critical_open: open, critical_keys: keys, dropped_keys: dropped } = summary;
  const totals = [
    [
      ...incidents("Critical", open, critical, keys > open && `in ${whole(keys)} keys`),
      running ? open : critical,
    ],
    incidents("Warnings", summary.warnings_open, summary.warnings),
    ["Alerts", whole(alerts), summary.every ? `intervals of ${duration(summary.every)}` : percent(alerts)],
    ["Rows", whole(rows), running && pace !== null ? `${number(pace, 2)} a second` : resumed],
    summary.keyed && ["Keys", whole(summary.keys), dropped && `${whole(dropped)} dropped`],
    ["Bad rows", whole(rejected), percent(rejected)],
    running && partitions && ["Partitions", whole(partitions.length), partitions.join(", ")],
    running && lag !== null && ["Lag", whole(lag), "rows"],
    running && share !== null && ["Read", `${Math.floor(100 * share)}%`, ""],
    running && saved !== null && ["Checkpoint", duration(Math.round(now - saved)), "ago"],
  ];
  const tile = ([title, value, note, isBad]) =>
    element(
      isBad ? "div.bad" : "div",
      element("dt", title),
      element("dd", element("b", value), element("small", note)),
    );
  byId("totals").replaceChildren(...totals.filter(Boolean).map(tile));
}

function showKeys({ keys, matches, unsearched, summary, recent }, chosen, choose) {
  fillList(byId("keys"), keys, choose, (button, key) => {
    const [tone, ...text] = keyState(key, summary.threshold, recent);
    const spark = sparkline(key.spark, summary.threshold);
    button.className = `key ${tone}`;
    button.ariaCurrent = key.key_id === chosen;
    button.replaceChildren(element("span.dot"), keyName(key), spark, element("span.state", ...text));
  });
  showTexts({
    "keys-order": recent ? "by trouble now" : "worst first",
    "keys-note": joined(
      " ",
      matches > keys.length && `And ${whole(matches - keys.length)} more.`,
      !matches && !unsearched && summary.keys && "No key matches.",
      unsearched &&
        `The report leaves out the ${plural(unsearched, "calmest key")}, so those were not searched.`,
    ),
  });
}

/** Return a tone, and then the pieces of a text. */
function keyState(key, threshold, recent) {
  if (key.moved) return ["calm", "Moved to another worker"];
  if (key.open && (recent || key.open.critical || !key.critical)) {
    const field = key.open.fields[0]?.field;
    return [toneOf(key.open), kindText(key.open), field && ": ", field && quoted(field)];
  }
  if (!recent && key.critical) return ["bad", `${whole(key.critical)} critical`];
  if (key.retired) return ["calm", "Retired"];
  if (2 * key.blank > key.rows) return ["warn", "Most rows have no value"];
  if (!key.judged && key.incidents === key.critical)
    return ["calm", recent ? "Not judged yet" : "Not judged"];
  if (recent) return ["calm", key.lately >= threshold ? "Recent alert" : "Normal"];
  return ["calm", key.incidents ? plural(key.incidents, "warning") : "No incidents"];
}

function sparkline(scores, threshold) {
  const bars = scores.map((score) => element(score >= threshold ? "i.over" : "i"));
  bars.forEach((bar, i) => (bar.style.height = `${clamp(Math.round((7 * scores[i]) / threshold), 1, 20)}px`));
  return element("span.spark", ...bars);
}
