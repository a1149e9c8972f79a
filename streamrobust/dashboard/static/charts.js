// One key's charts: the score against its threshold, and each field in its expected band.

const FIELDS_AT_FIRST = 6;
const PLOT_CONFIG = {
  displayModeBar: false,
  doubleClick: false,
  showTips: false,
  showAxisDragHandles: false,
};

class Charts {
  printing = false;
  pointer = null; // how far along the axis, from 0 to 1
  #subject = null; // the key and the incident
  #figures = [];
  #order = null; // of the fields; it holds still while the subject does
  #showsAll = false;
  #visible = new Set();
  #watcher = new IntersectionObserver((changes) => this.#reveal(changes), { rootMargin: "200px" });
  #shown = null;

  constructor(onZoom) {
    this.onZoom = onZoom;
    byId("more-fields").onclick = () => {
      this.#showsAll = true;
      this.redraw();
    };
    new ResizeObserver(() => this.redraw()).observe(byId("charts"));
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.redraw();
  }

  show(shown) {
    const subject = JSON.stringify([shown?.detail.key_id, shown?.incident?.id]);
    const isNew = subject !== this.#subject;
    if (isNew) [this.#subject, this.#order, this.#showsAll, this.pointer] = [subject, null, false, null];
    this.#shown = shown;
    this.redraw();
    if (isNew && shown?.incident) byId("charts").parentNode.scrollTop = 0;
  }

  redraw() {
    const fields = this.#shown ? this.#fieldsInOrder() : [];
    const most = Math.max(FIELDS_AT_FIRST, this.#shown?.incident?.fields.length ?? 0);
    const drawn = this.#showsAll || this.printing ? fields : fields.slice(0, most);
    const count = this.#shown ? 1 + drawn.length : 0;
    while (this.#figures.length > count) this.#remove(this.#figures.pop());
    while (this.#figures.length < count) this.#figures.push(this.#add());
    byId("legend").hidden = !count;
    byId("more-fields").hidden = !count || count > fields.length;
    byId("more-fields").textContent = `Show all ${fields.length} fields`;
    if (!count) return;
    byId("fault").hidden = !this.#shown.detail.faults.length;
    this.axis = new Axis(this.#shown);
    this.#figures.forEach((figure, i) => {
      figure.chart = i ? new FieldChart(this.axis, fields[i - 1]) : new ScoreChart(this.axis);
      figure.title.replaceChildren(quoted(figure.chart.name));
      figure.stale = true;
    });
    this.#readOut();
    this.#reveal([]);
  }

  /** The chosen incident's fields come first. Then, if not all are shown, those with the strongest alerts. */
  #fieldsInOrder() {
    const { trace, summary, incident } = this.#shown;
    const fields = trace.fields.map((field, j) => ({ ...field, name: summary.fields[j] }));
    if (this.#order?.length !== fields.length) {
      const named = (incident?.fields ?? []).map((item) => item.field).reverse();
      const scores = (j) => trace.peak.filter((_, i) => fields[j].marked[i] !== null);
      const blame = (j) => (fields.length > FIELDS_AT_FIRST ? Math.max(0, ...scores(j)) : 0);
      const place = (j) => named.indexOf(fields[j].name);
      this.#order = [...fields.keys()].sort((a, b) => place(b) - place(a) || blame(b) - blame(a));
    }
    return this.#order.map((j) => fields[j]);
  }

  #add() {
    const [title, readout, plot] = [element("h3"), element("span.readout"), element("div.plot")];
    const node = element("figure", element("figcaption", title, readout), element("div.frame", plot));
    plot.onpointerdown = plot.onpointermove = (event) =>
      this.#point(event.clientX - plot.getBoundingClientRect().left, plot.clientWidth);
    plot.onpointerleave = ({ pointerType }) => pointerType === "touch" || this.#point(null);
    byId("charts").append(node);
    this.#watcher.observe(node);
    return { node, title, readout, plot };
  }

  #remove({ node, plot }) {
    this.#watcher.unobserve(node);
    this.#visible.delete(node);
    setTimeout(() => Plotly.purge(plot)); // a drawing may still be under way, as after printing
    node.remove();
  }

  /** Only charts on the screen are drawn, so a key with hundreds of fields costs no more than one with six. */
  #reveal(changes) {
    for (const { target, isIntersecting } of changes)
      this.#visible[isIntersecting ? "add" : "delete"](target);
    for (const figure of this.#figures)
      if (figure.stale && (this.printing || this.#visible.has(figure.node))) this.#draw(figure);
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
    if (range[0] !== undefined) this.onZoom(this.axis.timed ? range.map(secondsOf) : range);
  }

  #point(left, width) {
    this.pointer = left === null ? null : clamp((left - MARGIN.l) / (width - MARGIN.l - MARGIN.r), 0, 1);
    this.#readOut();
  }

  /** Put the numbers of the bucket under the pointer above every chart. */
  #readOut() {
    const { axis } = this;
    const i = this.pointer === null ? axis.resting() : axis.nearest(this.pointer);
    byId("charts").classList.toggle("pointing", this.pointer !== null || Boolean(axis.incident));
    byId("moment").textContent = axis.describe(i);
    byId("charts").style.setProperty("--cursor", axis.share(i));
    for (const { chart, readout } of this.#figures) {
      const { text, note, isAlert } = chart.read(i);
      readout.replaceChildren(element("b", text), element("small", note));
      readout.classList.toggle("bad", isAlert);
    }
  }
}
