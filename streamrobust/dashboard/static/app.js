// What the reader has chosen, and the loop that keeps the page up to date.

const POLL_MS = 1000;
const DWELL_MS = 10_000; // until a key is chosen, the page follows the worst, and stays on each this long
const IDLE_SECONDS = 60;

class App {
  #key = keyInAddress();
  #span = null; // until it is chosen, the latest rows of a running stream and the whole of one that has ended
  #scope = "all";
  #focused = null;
  #followed = { id: null, since: -Infinity };
  #paused = false;
  #pressed = false;
  #requests = 0;
  #counts = []; // recent [time, rows], for the pace
  #view = null;

  constructor(source) {
    this.source = source;
    this.charts = new Charts();
    byId("search").oninput = () => this.refresh();
    byId("pause").onclick = () => this.#pause(!this.#paused);
    byId("spans").onclick = ({ target }) => target.value && this.#chooseSpan(target.value);
    byId("scopes").onclick = ({ target }) => target.value && this.#chooseScope(target.value);
    byId("charts").onpointerdown = () => {
      this.#pressed = true; // a redraw would break off the drag
      this.#key = this.#view.detail.id;
    };
    for (const name of ["pointerup", "pointercancel"]) addEventListener(name, () => (this.#pressed = false));
    onhashchange = () => this.#choose(keyInAddress());
  }

  async run() {
    await this.refresh();
    while (this.source.isLive) {
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      if (!this.#paused && !this.#pressed && !document.hidden) await this.refresh();
    }
  }

  async refresh() {
    const request = ++this.#requests;
    const dwells = performance.now() < this.#followed.since + DWELL_MS || byId("charts").matches(":hover");
    const key = this.#key ?? (dwells ? this.#followed.id : null);
    const view = await this.source
      .view({ key, span: this.#span, search: byId("search").value.trim() })
      .catch(() => null);
    if (request !== this.#requests) return;
    if (!view) return showStatus("bad", "No connection");
    if (key === null && view.detail) this.#followed = { id: view.detail.id, since: performance.now() };
    this.#counts = [...this.#counts.slice(-5), [view.summary.now, view.summary.rows]];
    this.#view = view;
    this.#render();
  }

  #render() {
    const view = this.#view;
    const { summary, detail } = view;
    const hasKeys = Boolean(summary.key) || summary.keys > 1;
    const incidents = this.#scope === "key" ? (detail?.incidents ?? []) : view.incidents;
    document.title = `${summary.open ? `(${summary.open}) ` : ""}${summary.source} · streamrobust`;
    byId("source").textContent = summary.source;
    byId("pause").hidden = !this.source.isLive || summary.status !== "running";
    byId("keys-panel").hidden = byId("scopes").hidden = !hasKeys;
    byId("spans").hidden = !this.source.isLive || !detail;
    showSwitch("spans", view.recent ? "recent" : "whole");
    showSwitch("scopes", this.#scope);
    showStatus(...this.#status(summary));
    showTotals(summary, this.#pace());
    showKeys(view, detail?.id ?? this.#key, (id) => this.#choose(id));
    showIncidents(incidents, view, this.#focused, (incident) => this.#focus(incident));
    byId("incidents-note").textContent = this.#incidentsNote(incidents.length, summary);
    byId("chosen").textContent = detail ? keyText(detail.key) : (this.#key ?? "");
    byId("chosen-facts").textContent = detail ? keyFacts(detail, view.recent) : "";
    byId("charts-note").textContent = detail
      ? ""
      : summary.keys
        ? this.source.noCharts
        : "No rows have been scored yet.";
    this.charts.show(detail, summary);
  }

  #status({ status, now, last_row_time: last, started }) {
    if (!this.source.isLive)
      return [
        "calm",
        `Report of ${timeText(now).slice(0, 16)} UTC${status === "stopped" ? ", stopped early" : ""}`,
      ];
    if (status !== "running") return ["calm", status === "stopped" ? "Stopped" : "Finished"];
    if (this.#paused) return ["calm", "Paused"];
    const idle = now - (last ?? started);
    return idle < IDLE_SECONDS ? ["good", "Live"] : ["stuck", `No rows for ${duration(idle)}`];
  }

  #pace() {
    const [[then, before], [now, rows]] = [this.#counts[0], this.#counts.at(-1)];
    return now - then > 0.5 && rows >= before ? (rows - before) / (now - then) : null;
  }

  #incidentsNote(listed, { open, closed }) {
    if (!listed) return "No incidents.";
    const all = open + closed;
    return this.#scope === "all" && listed < all
      ? `These are the worst and the latest of ${whole(all)}.`
      : "";
  }

  #pause(paused) {
    this.#paused = paused;
    byId("pause").textContent = paused ? "Resume" : "Pause";
    this.#render();
  }

  #choose(id) {
    [this.#key, this.#focused, this.charts.zoom] = [id, null, null];
    history.replaceState(null, "", id === null ? "#" : `#${new URLSearchParams({ key: id })}`);
    return this.refresh();
  }

  #chooseSpan(span) {
    [this.#span, this.#focused, this.charts.zoom] = [span, null, null];
    return this.refresh();
  }

  #chooseScope(scope) {
    this.#scope = scope;
    this.#key ??= this.#view.detail?.id ?? null;
    this.#render();
  }

  async #focus(incident) {
    await this.#choose(incident.id);
    const { detail, summary } = this.#view;
    if (detail?.recent && extentOf(incident, summary.timed)[0] < detail.buckets.start[0])
      await this.#chooseSpan("whole");
    this.#focused = incidentId(incident);
    this.#render();
    this.charts.focus(incident);
    byId("charts-panel").scrollIntoView({ block: "nearest", behavior: "smooth" });
  }
}

function keyInAddress() {
  return new URLSearchParams(location.hash.slice(1)).get("key");
}

function keyFacts({ partition, rows, alerts, peak, recent }, wantsRecent) {
  return [
    partition !== null && `Partition ${partition}`,
    plural(rows, "row"),
    plural(alerts, "alert"),
    alerts && `peak score ${scoreText(peak)}`,
    wantsRecent && !recent && "whole run: latest rows are kept for the keys in most trouble",
  ]
    .filter(Boolean)
    .join(" · ");
}

function showStatus(tone, text) {
  byId("status").className = `pill ${tone}`;
  if (byId("status").textContent !== text) byId("status").textContent = text; // a screen reader speaks each change
}

function showSwitch(id, value) {
  for (const button of byId(id).children) button.ariaPressed = button.value === value;
}

(async () => new App(byId("packed-overview") ? await ReportSource.open() : new LiveSource()).run())();
