// The horizontal axis that a key's charts share: its buckets, and its incidents and known faults as shading.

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

class Axis {
  constructor({ trace, range, detail, summary, incident }) {
    Object.assign(this, { buckets: trace, x: trace.at, range, detail, incident });
    Object.assign(this, { timed: summary.timed, every: summary.every, threshold: summary.threshold });
    const step = usualStep(this.x) || 1;
    this.inView = [...this.x.keys()].filter(
      (i) => range[0] - step <= this.x[i] && this.x[i] <= range[1] + step,
    );
    this.labels = this.x.map((x) => this.label(x));
  }

  label = (x) => (this.timed ? isoTime(x) : x);
  at = (indices) => indices.map((i) => (i === null ? null : this.labels[i]));
  share = (i) => clamp((this.x[i] - this.range[0]) / (this.range[1] - this.range[0]), 0, 1);

  nearest(share) {
    const place = this.range[0] + share * (this.range[1] - this.range[0]);
    const distances = this.x.map((x) => Math.abs(x - place));
    return distances.lastIndexOf(Math.min(...distances));
  }

  /** The bucket to read while nothing is pointed at: the chosen incident's peak, or else the last. */
  resting() {
    const { incident, buckets } = this;
    const isOwn = (i) => incident && buckets.start[i] <= incident.end && incident.start <= buckets.end[i];
    const own = this.inView.filter(isOwn);
    if (own.length) return own.reduce((best, i) => (buckets.peak[i] > buckets.peak[best] ? i : best));
    return this.nearest(incident ? (incident.start - this.range[0]) / (this.range[1] - this.range[0]) : 1);
  }

  describe(i) {
    const { start, end, rows, position } = this.buckets;
    const place = (timed, from, to) => placeText(timed, this.detail.partition, from, to);
    return joined(
      " · ",
      place(this.timed, start[i], end[i]),
      rows[i] > 1 && `${whole(rows[i])} rows`,
      this.timed && position && place(false, position[i], position[i]),
      this.detail.faults.some(([from, to]) => from <= end[i] && start[i] <= to) && "known fault",
    );
  }

  /** Split the buckets in view that have a value into runs, at each long gap and, unless `bridged`, each empty one. */
  runs(values, bridged = false) {
    const present = this.inView.filter((i) => values[i] !== null);
    const longest = GAP * usualStep(present.map((i) => this.x[i]));
    const runs = [];
    present.forEach((i, n) => {
      const last = present[n - 1];
      if (!n || this.x[i] - this.x[last] > longest || (last < i - 1 && !bridged)) runs.push([]);
      runs.at(-1).push(i);
    });
    return runs;
  }

  line(values, place, style) {
    const indices = this.runs(values).flatMap((run) => [...run, null]);
    const y = indices.map((i) => (i === null ? null : place(values[i])));
    return { x: this.at(indices), y, mode: "lines", ...style };
  }

  area(lows, highs, place, { bridged, ...style }) {
    const runs = this.runs(lows, bridged);
    const y = runs.flatMap((run) => [
      ...run.map((i) => place(highs[i])),
      ...run.map((i) => place(lows[i])).reverse(),
      null,
    ]);
    const indices = runs.flatMap((run) => [...run, ...[...run].reverse(), null]);
    return { x: this.at(indices), y, mode: "lines", fill: "toself", ...style };
  }

  /** Shade incidents, and underline known faults. A brief warning has its dots, and no more unless chosen. */
  shades(concerns) {
    const notable = (it) =>
      it.critical || it.open || it.alerts >= 3 || !it.alerts || it.id === this.incident?.id;
    const incidents = this.detail.cards.filter((it) => notable(it) && concerns(it));
    return [
      ...incidents.flatMap(({ start, end, open, critical }) =>
        this.#shade(start, open ? Infinity : end, critical ? "critical" : "warning", 1),
      ),
      ...this.detail.faults.flatMap(([start, end]) => this.#shade(start, end, "fault", 0.06)),
    ];
  }

  #shade(start, end, name, y1) {
    if (start > this.range[1] || end < this.range[0]) return [];
    const least = (this.range[1] - this.range[0]) / 400;
    const [x0, x1] = [start - least, end + least].map((x) => this.label(clamp(x, ...this.range)));
    const style = { type: "rect", layer: "below", fillcolor: colour(name), line: { width: 0 } };
    return [{ name, x0, x1, y0: 0, y1, yref: "paper", ...style }];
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
