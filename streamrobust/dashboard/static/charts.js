// One key's charts: the score against its threshold, and each field in its expected band.

const FIELDS_AT_FIRST = 6;
const PLOT_CONFIG = {
  displayModeBar: false,
  doubleClick: false,
  showTips: false,
  showAxisDragHandles: false,
};

class Charts {
  zoom = null; // [from, to] on the axis
  #id = null;
  #figures = [];
  #order = null; // of the fields; it holds still while one key is shown
  #showsAll = false;
  #visible = new Set();
  #watcher = new IntersectionObserver((changes) => this.#reveal(changes), { rootMargin: "200px" });
  #shown = null;

  constructor() {
    byId("unzoom").onclick = () => this.zoomTo(null);
    byId("more-fields").onclick = () => {
      this.#showsAll = true;
      this.redraw();
    };
    new ResizeObserver(() => this.redraw()).observe(byId("charts"));
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.redraw();
  }

  show(detail, summary) {
    const isSameTrace = detail?.id === this.#id && detail?.recent && this.#shown?.detail.recent;
    if (isSameTrace && this.zoom?.[0] < detail.buckets.start[0]) return; // the zoomed rows would slide away
    if (detail?.id !== this.#id) [this.#id, this.#order, this.#showsAll] = [detail?.id, null, false];
    this.#shown = detail?.buckets.rows.length ? { detail, summary } : null;
    this.redraw();
  }

  zoomTo(range) {
    this.zoom = range;
    this.redraw();
  }

  /** Zoom to an incident, with as much again on each side, and bring its fields to the top. */
  focus(incident) {
    if (!this.#shown) return;
    const { detail, summary } = this.#shown;
    const axis = new Axis(detail, summary, null);
    const [start, end] = extentOf(incident, summary.timed).map((x) => clamp(x, ...axis.range));
    const margin = Math.max(end - start, 40 * axis.step);
    const blamed = (j) => incident.fields.some((item) => item.field === detail.fields[j].name);
    if (detail.fields.length > FIELDS_AT_FIRST) this.#order.sort((a, b) => blamed(b) - blamed(a));
    this.zoomTo([start - margin, end + margin].map((x) => clamp(x, ...axis.range)));
  }

  redraw() {
    const fields = this.#shown ? this.#fieldsInOrder() : [];
    const count = !this.#shown
      ? 0
      : 1 + (this.#showsAll ? fields.length : Math.min(fields.length, FIELDS_AT_FIRST));
    while (this.#figures.length > count) this.#remove(this.#figures.pop());
    while (this.#figures.length < count) this.#figures.push(this.#add());
    byId("legend").hidden = !count;
    byId("unzoom").hidden = !count || !this.zoom;
    byId("more-fields").hidden = !count || count > fields.length;
    byId("more-fields").textContent = `Show all ${fields.length} fields`;
    if (!count) return;
    this.axis = new Axis(this.#shown.detail, this.#shown.summary, this.zoom);
    this.#figures.forEach((figure, i) => {
      figure.chart = i ? new FieldChart(this.axis, fields[i - 1]) : new ScoreChart(this.axis);
      figure.title.replaceChildren(quoted(figure.chart.name));
      figure.stale = true;
      if (this.#visible.has(figure.node)) this.#draw(figure);
    });
    this.#readOut();
  }

  #fieldsInOrder() {
    const { fields } = this.#shown.detail;
    if (this.#order?.length !== fields.length) {
      const blame = fields.map((field) => Math.max(0, ...field.marks.score));
      this.#order = [...fields.keys()];
      if (fields.length > FIELDS_AT_FIRST) this.#order.sort((a, b) => blame[b] - blame[a]);
    }
    return this.#order.map((j) => fields[j]);
  }

  #add() {
    const [title, readout, plot] = [element("h3"), element("span", "readout"), element("div", "plot")];
    const node = element(
      "figure",
      "",
      element("figcaption", "", title, readout),
      element("div", "frame", plot),
    );
    plot.onpointermove = (event) =>
      this.#point(event.clientX - plot.getBoundingClientRect().left, plot.clientWidth);
    plot.onpointerleave = () => this.#point(null);
    byId("charts").append(node);
    this.#watcher.observe(node);
    return { node, title, readout, plot };
  }

  #remove({ node, plot }) {
    this.#watcher.unobserve(node);
    this.#visible.delete(node);
    Plotly.purge(plot);
    node.remove();
  }

  /** Only charts on the screen are drawn, so a key with hundreds of fields costs no more than one with six. */
  #reveal(changes) {
    for (const { target, isIntersecting } of changes)
      this.#visible[isIntersecting ? "add" : "delete"](target);
    for (const figure of this.#figures)
      if (figure.stale && this.#visible.has(figure.node)) this.#draw(figure);
  }

  #draw(figure) {
    const { plot, chart } = figure;
    const { traces, yaxis, shapes } = chart.plot();
    const layout = this.axis.layout(plot.clientWidth, plot.clientHeight, yaxis, shapes);
    const isNew = !plot.on;
    figure.stale = false;
    Plotly.react(
      plot,
      traces.map((trace) => ({ hoverinfo: "skip", ...trace })),
      layout,
      PLOT_CONFIG,
    );
    if (isNew) plot.on("plotly_relayout", (change) => this.#dragged(change));
  }

  #dragged(change) {
    const range = [change["xaxis.range[0]"], change["xaxis.range[1]"]];
    if (range[0] !== undefined) this.zoomTo(this.axis.timed ? range.map(secondsOf) : range);
  }

  #point(left, width) {
    this.pointer = left === null ? null : clamp((left - MARGIN.l) / (width - MARGIN.l - MARGIN.r), 0, 1);
    byId("charts").classList.toggle("pointing", left !== null);
    this.#readOut();
  }

  /** Put the numbers of the bucket under the pointer, or else of the last one, above every chart. */
  #readOut() {
    const { axis } = this;
    const i = axis.nearest(this.pointer ?? 1);
    byId("moment").textContent = axis.describe(i);
    byId("charts").style.setProperty("--cursor", axis.share(i));
    for (const { chart, readout } of this.#figures) {
      const { text, note, isAlert } = chart.read(i);
      readout.replaceChildren(element("b", "", text), element("small", "", note));
      readout.classList.toggle("bad", isAlert);
    }
  }
}
