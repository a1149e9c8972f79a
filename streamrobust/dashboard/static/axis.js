// The horizontal axis that a key's charts share: its buckets, and its incidents as shaded stretches.

const MARGIN = { l: 58, r: 22, t: 7, b: 24 };
const GAP = 5; // usual steps between two points, past which the line breaks
const TIME_TICKS = [
  { dtickrange: [null, 999], value: "%M:%S.%L" },
  { dtickrange: [999, 59_000], value: "%H:%M:%S" },
  { dtickrange: [59_000, 3 * 3_600_000], value: "%H:%M" },
  { dtickrange: [3 * 3_600_000, 86_000_000], value: "%-d %b %H:%M" },
  { dtickrange: [86_000_000, 25 * 86_400_000], value: "%-d %b" },
  { dtickrange: [25 * 86_400_000, null], value: "%b %Y" },
];

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const ascending = (values) => Float64Array.from(values.filter((value) => value !== null)).sort();
const quantile = (sorted, share) => sorted[Math.round(share * (sorted.length - 1))];

class Axis {
  constructor(detail, summary, zoom) {
    const { start, end } = detail.buckets;
    Object.assign(this, {
      detail,
      buckets: detail.buckets,
      timed: summary.timed,
      threshold: summary.threshold,
    });
    this.x = start.map((first, i) => (first + end[i]) / 2);
    this.step = this.usualStep([...this.x.keys()]) || 1;
    this.range = zoom ?? [start[0] - this.step, Math.max(end.at(-1), start.at(-1)) + this.step];
    const [from, to] = [this.range[0] - this.step, this.range[1] + this.step];
    this.inView = [...this.x.keys()].filter((i) => from <= this.x[i] && this.x[i] <= to);
    this.labels = this.x.map((x) => this.label(x));
  }

  label = (x) => (this.timed ? isoTime(x) : x);
  at = (indices) => indices.map((i) => (i === null ? null : this.labels[i]));
  share = (i) => clamp((this.x[i] - this.range[0]) / (this.range[1] - this.range[0]), 0, 1);

  usualStep(indices) {
    const steps = indices.slice(1).map((i, n) => this.x[i] - this.x[indices[n]]);
    return quantile(ascending(steps.filter((step) => step > 0)), 0.75);
  }

  nearest(share) {
    const distances = this.x.map((x) =>
      Math.abs(x - this.range[0] - share * (this.range[1] - this.range[0])),
    );
    return distances.lastIndexOf(Math.min(...distances));
  }

  describe(i) {
    const { start, end, rows } = this.buckets;
    return (
      placeText(this.timed, this.detail.partition, start[i], end[i]) +
      (rows[i] > 1 ? ` · ${whole(rows[i])} rows` : "")
    );
  }

  /** Split the buckets in view that have a value into runs with no long gap. */
  runs(values) {
    const present = this.inView.filter((i) => values[i] !== null);
    const longest = GAP * this.usualStep(present);
    const runs = [];
    present.forEach((i, n) => {
      if (!n || this.x[i] - this.x[present[n - 1]] > longest) runs.push([]);
      runs.at(-1).push(i);
    });
    return runs;
  }

  line(values, place, style) {
    const indices = this.runs(values).flatMap((run) => [...run, null]);
    return {
      x: this.at(indices),
      y: indices.map((i) => (i === null ? null : place(values[i]))),
      mode: "lines",
      ...style,
    };
  }

  area(lows, highs, place, style) {
    const runs = this.runs(lows);
    const y = runs.flatMap((run) => [
      ...run.map((i) => place(highs[i])),
      ...run.map((i) => place(lows[i])).reverse(),
      null,
    ]);
    const indices = runs.flatMap((run) => [...run, ...[...run].reverse(), null]);
    return { x: this.at(indices), y, mode: "lines", fill: "toself", ...style };
  }

  /** Shade incidents. A lone weak alert has its dot, and shading it too would bury the others. */
  shades(concerns) {
    const least = (this.range[1] - this.range[0]) / 400;
    const notable = (incident) =>
      incident.open || incident.alerts >= 3 || incident.severity >= 2 * this.threshold;
    return this.detail.incidents
      .filter((incident) => notable(incident) && concerns(incident))
      .map((incident) => extentOf(incident, this.timed))
      .filter(([start, end]) => start <= this.range[1] && end >= this.range[0])
      .map(([start, end]) => [start - least, end + least].map((x) => this.label(clamp(x, ...this.range))))
      .map(([x0, x1]) => ({
        type: "rect",
        x0,
        x1,
        y0: 0,
        y1: 1,
        yref: "paper",
        layer: "below",
        fillcolor: colour("incident"),
        line: { width: 0 },
      }));
  }

  layout(width, height, yaxis, shapes) {
    const plain = { zeroline: false, gridcolor: colour("grid"), automargin: false, ticklabelstandoff: 5 };
    const ticks = this.timed
      ? { type: "date", tickformatstops: TIME_TICKS }
      : { type: "linear", tickformat: ",~f" };
    return {
      width,
      height,
      shapes,
      margin: MARGIN,
      showlegend: false,
      hovermode: false,
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: colour("muted") },
      xaxis: {
        ...plain,
        ...ticks,
        range: this.range.map(this.label),
        nticks: Math.max(4, Math.round(width / 100)),
        tickangle: 0,
      },
      yaxis: { ...plain, type: "linear", fixedrange: true, ...yaxis },
    };
  }
}
