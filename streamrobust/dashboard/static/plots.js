// What one chart shows, in the terms of the chart library. No user's text is ever passed to it.

const PINNED_BEYOND = 1.5; // usual ranges beyond the usual range, past which a value is pinned to the chart's edge
const LARGEST = 1e300; // the difference of two values within this cannot overflow

const blames = (incident, { name }) => incident.fields.some((item) => item.field === name);
const squash = Math.log1p; // the score's axis, on which 3 and 300 can both be read

/** A dot for each of these buckets. It grows and darkens with the score, so that the worst stand out. */
function alertDots(axis, buckets, y, symbol = "circle") {
  const strength = buckets.map((i) => clamp(axis.buckets.peak[i] / axis.threshold - 1, 0, 1));
  const crowded = buckets.length > 40;
  const marker = {
    symbol,
    color: colour("alert"),
    line: { width: 0 },
    size: strength.map((s) => (crowded ? 3.5 + 2 * s : 5.5 + 2 * s)),
    opacity: strength.map((s) => (crowded ? 0.5 + 0.5 * s : 1)),
  };
  return { name: "alerts", x: axis.at(buckets), y, mode: "markers", marker, cliponaxis: false };
}

class ScoreChart {
  name = "Score";

  constructor(axis) {
    this.axis = axis;
  }

  plot() {
    const { axis } = this;
    const { peak, alerts } = axis.buckets;
    const alerted = axis.inView.filter((i) => alerts[i]);
    const scores = alerted.map((i) => peak[i]);
    const top = 1.08 * squash(Math.max(2 * axis.threshold, ...scores));
    const ticks = [0, axis.threshold];
    for (const tick of [10, 30, 100, 300, 1000, 1e4, 1e5]) {
      if (squash(tick) - squash(ticks.at(-1)) > top / 5) ticks.push(tick);
    }
    const [y, line] = [squash(axis.threshold), { color: colour("alert"), width: 1, dash: "4px,3px" }];
    const threshold = { name: "threshold", type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line };
    return {
      traces: [
        axis.line(peak, squash, { name: "score", line: { color: colour("score"), width: 1 } }),
        alertDots(axis, alerted, scores.map(squash)),
      ],
      yaxis: { range: [0, top], tickvals: ticks.map(squash), ticktext: ticks.map((tick) => number(tick, 2)) },
      shapes: [...axis.shades(() => true), threshold],
    };
  }

  read(i) {
    const { peak, alerts, rows } = this.axis.buckets;
    const count = rows[i] > 1 && alerts[i] ? `${plural(alerts[i], "alert")}, ` : "";
    return {
      text: scoreText(peak[i]),
      note: `${count}threshold ${number(this.axis.threshold, 3)}`,
      isAlert: alerts[i] > 0,
    };
  }
}

class FieldChart {
  constructor(axis, field) {
    const unit = unitOf(field.name, axis);
    const possible = (edges) => edges.map((edge) => (edge === null ? null : clamp(edge, ...unit.limits)));
    this.field = { ...field, band_low: possible(field.band_low), band_high: possible(field.band_high) };
    Object.assign(this, { axis, unit, name: field.name, high: field.high ?? field.low });
  }

  plot() {
    const { axis, field, high } = this;
    const [bottom, top] = this.#range();
    const place = (value) => clamp(value, bottom, top);
    const stroke = { name: "value", line: { color: colour("value"), width: field.high ? 0.7 : 1.3 } };
    const lone = axis.runs(high).flatMap((run) => (run.length === 1 ? run : []));
    const alerted = axis.inView.filter((i) => field.marked[i] !== null);
    const marked = alerted.map((i) => field.marked[i]);
    const symbols = marked.map((y) => (y > top ? "triangle-up" : y < bottom ? "triangle-down" : "circle"));
    const band = { name: "band", bridged: true, fillcolor: colour("band"), line: { width: 0 } };
    const dots = { mode: "markers", marker: { size: 3, color: colour("value") } };
    const margin = (top - bottom) * 0.06 || Math.abs(top) * 0.1 || 1;
    return {
      traces: [
        axis.area(field.band_low, field.band_high, place, band),
        field.high
          ? axis.area(field.low, high, place, { ...stroke, fillcolor: colour("spread") })
          : axis.line(high, place, stroke),
        { x: axis.at(lone), y: lone.map((i) => place(high[i])), ...dots },
        alertDots(axis, alerted, marked.map(place), symbols),
        this.#beyond(high, top, 1),
        this.#beyond(field.low, bottom, -1),
      ],
      yaxis: {
        range: [bottom - margin, top + margin],
        nticks: 4,
        exponentformat: "SI",
        minexponent: 4,
        separatethousands: true,
        ...(this.unit.isShare && { tickformat: ".3~p" }),
      },
      shapes: axis.shades((incident) => incident.kind === "silent" || blames(incident, field)),
    };
  }

  read(i) {
    const { field, high, unit } = this;
    const [value, expected] = [field.marked[i], field.expected[i]];
    if (value !== null && expected !== null)
      return { text: unit.value(value), note: expectedText(value, expected, unit), isAlert: true };
    const [low, top] = [field.band_low[i], field.band_high[i]];
    const digits = low === null || top === null ? 6 : digitsBetween(low, top);
    const isOne = this.axis.buckets.rows[i] === 1;
    const between = (a, b) => [...new Set([a, b])].map((x) => unit.text(x, digits)).join(" to ");
    return {
      text: high[i] === null ? "no value" : isOne ? unit.value(high[i]) : between(field.low[i], high[i]),
      note: low === null || top === null ? "" : `expected ${between(low, top)}`,
      isAlert: expected !== null || value !== null,
    };
  }

  /** All the values in view, unless a wild one would flatten the rest to a line. */
  #range() {
    const { field, high } = this;
    const inView = (...series) =>
      ascending(series.flatMap((values) => this.axis.inView.map((i) => values[i])));
    const [values, band] = [inView(field.low, high), inView(field.band_low, field.band_high)];
    if (!values.length) return [0, 1];
    const bounded = (x) => clamp(x, -LARGEST, LARGEST);
    const usual = band.length ? band : values;
    const [low, top] = [0.02, 0.98].map((share) => bounded(quantile(usual, share)));
    const reach = top > low ? PINNED_BEYOND * (top - low) : Infinity;
    const near = values.filter((value) => low - reach <= value && value <= top + reach);
    const [first, last] = [near[0] ?? low, near.at(-1) ?? top];
    const slack = last > first ? (last - first) / 2 : Infinity; // a very wide band is cut off instead
    const [least, most] = [clamp(low, first - slack, first), clamp(top, last, last + slack)];
    const room = 0.4 * (most - least); // for what is pinned to stand clear of the rest
    return [values[0] < least ? least - room : least, values.at(-1) > most ? most + room : most].map(bounded);
  }

  /** Write out the furthest value that lies past an edge of the chart. */
  #beyond(values, edge, sign) {
    const [{ axis }, halo] = [this, `0 0 3px ${colour("panel")}`];
    const past = axis.inView.filter((i) => values[i] !== null && sign * values[i] > sign * edge);
    const furthest = past.sort((a, b) => sign * (values[b] - values[a])).slice(0, 1);
    return {
      name: "beyond",
      x: axis.at(furthest),
      y: [edge],
      mode: "text",
      cliponaxis: false,
      text: furthest.map((i) => `\u2002${this.unit.text(values[i], digitsBetween(values[i], edge))}\u2002`),
      textposition: furthest.map((i) => (axis.share(i) > 0.8 ? "middle left" : "middle right")),
      textfont: { color: colour("alert"), weight: 600, shadow: `${halo}, ${halo}` },
    };
  }
}
