// What the reader has chosen, which the address holds, and the loop that keeps the dashboard up to date.

const POLL_MS = 1000;
const DWELL_MS = 10_000; // until a key is chosen, the dashboard follows the worst, and stays on each this long
const LATE_MS = 5000; // for an answer, after which the dashboard no longer passes for live
const QUIET_SECONDS = 10;
const IDLE_SECONDS = 60;
const ENDINGS = { stopped: "Stopped", finished: "Finished" };
const CHOICES = ["key", "incident", "from", "to", "span"];
const UNZOOMED = { incident: null, from: null, to: null };

function inAddress() {
  const address = new URLSearchParams(location.hash.slice(1));
  const choice = Object.fromEntries(CHOICES.map((name) => [name, address.get(name)]));
  const [from, to] = [choice.from, choice.to].map(parseFloat);
  return { ...choice, ...(from < to && isFinite(to - from) ? { from, to } : { from: null, to: null }) };
}

function addressOf(changes) {
  const choice = Object.entries({ ...inAddress(), ...changes });
  return `#${new URLSearchParams(choice.filter(([, value]) => value !== null))}`;
}

class App {
  #scope = "all";
  #followed = { id: null, since: -Infinity };
  #held = { id: null, excerpts: [] }; // the rows that were zoomed into, which the server may since have let go
  #paused = false;
  #pressed = false;
  #requests = 0;
  #counts = []; // recent [time, rows], for the pace
  #view = null;
  #choice = null; // that the view was made for

  constructor(source) {
    this.source = source;
    this.charts = new Charts((range) => this.#zoom(range));
    byId("search").oninput = () => this.refresh();
    byId("pause").onclick = () => this.#pause(!this.#paused);
    byId("unzoom").onclick = () => this.#go(UNZOOMED);
    byId("spans").onclick = ({ target }) => target.value && this.#go({ ...UNZOOMED, span: target.value });
    byId("scopes").onclick = ({ target }) => target.value && this.#chooseScope(target.value);
    byId("charts").onpointerdown = () => (this.#pressed = true); // a redraw would break off the drag
    for (const name of ["pointerup", "pointercancel"]) addEventListener(name, () => (this.#pressed = false));
    onhashchange = () => this.refresh();
    onbeforeprint = () => this.#print(true);
    onafterprint = () => this.#print(false);
  }

  async run() {
    await this.refresh();
    while (this.source.isLive) {
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      if (!this.#paused && !this.#pressed && !document.hidden && !this.charts.printing) await this.refresh();
    }
  }

  async refresh() {
    const [request, choice] = [++this.#requests, inAddress()];
    const dwells = performance.now() < this.#followed.since + DWELL_MS || byId("charts").matches(":hover");
    const key = choice.key ?? (dwells ? this.#followed.id : null);
    const late = setTimeout(() => request === this.#requests && this.#showLost("No answer"), LATE_MS);
    const view = await this.source
      .view({ ...choice, key, search: byId("search").value.trim() })
      .catch(() => null);
    clearTimeout(late);
    if (request !== this.#requests) return;
    if (!view) return this.#showLost("No connection");
    if (this.#view && view.summary.started !== this.#view.summary.started) return this.#startAfresh(view);
    if (key === null && view.detail) this.#followed = { id: view.detail.key_id, since: performance.now() };
    this.#counts = [...this.#counts.slice(-5), [view.summary.now, view.summary.rows]];
    const isNewChoice = choice.incident !== (this.#choice?.incident ?? null);
    [this.#view, this.#choice] = [view, choice];
    this.#render();
    if (isNewChoice && choice.incident !== null) byId("charts-panel").scrollIntoView(); // on a small screen
  }

  /** The monitor has restarted, or one of another stream has taken the port. */
  #startAfresh({ summary }) {
    if (summary.source !== this.#view.summary.source) history.replaceState(null, "", "#");
    location.reload();
  }

  /** What is on the screen must not pass for how things stand now. */
  #showLost(cause) {
    const summary = this.#view?.summary;
    const status = ENDINGS[summary?.status] ?? cause;
    const since = summary ? ` This is how things stood at ${timeText(Math.round(summary.now))} UTC.` : "";
    const what = status === cause ? "The monitor does not answer" : "The monitor has exited";
    showStatus(status === "Finished" ? "calm" : "bad", status);
    showTexts({ doubt: `${what}, so nothing may be watched now.${since}` });
    if (summary) showTotals(summary, null, false);
    document.title = `${status}: ${summary?.source ?? "streamrobust"}`;
    document.body.classList.add("lost");
  }

  #render() {
    const [view, choice] = [this.#view, this.#choice];
    const { summary, detail } = view;
    const hasKeys = summary.keyed || summary.keys > 1;
    const alarms = summary.critical_open ? `(${summary.critical_open}) ` : "";
    document.title = `${alarms}${summary.source} · streamrobust`;
    document.body.classList.remove("lost");
    showTexts({ source: summary.source, doubt: summary.doubt });
    byId("pause").hidden = !this.#paused && (!this.source.isLive || summary.status !== "running");
    byId("keys-panel").hidden = byId("scopes").hidden = !hasKeys;
    byId("spans").hidden = !this.source.isLive || !detail;
    showSwitch("spans", detail?.whole ? "whole" : "recent");
    showSwitch("scopes", this.#scope);
    showStatus(...this.#status(summary));
    showTotals(summary, this.#pace(), !this.#paused);
    showNotes(view);
    const choose = ({ id = null, key_id }) => this.#go({ ...UNZOOMED, key: key_id, incident: id });
    showKeys(view, detail?.key_id ?? choice.key, choose);
    showIncidents(this.#listed(), view, choose);
    showFocus(view, choose);
    this.#showKey();
  }

  #showKey() {
    const [{ summary, detail, focus: incident }, choice] = [this.#view, this.#choice];
    const zoom = choice.from === null ? null : [choice.from, choice.to];
    const held = zoom && this.#held.id === detail?.key_id ? this.#held.excerpts : [];
    const drawn =
      detail && chooseTrace({ ...detail, excerpts: [...held, ...detail.excerpts] }, zoom, incident);
    const noCharts = detail || choice.key !== null ? this.source.noCharts : "No rows have been scored yet.";
    const stride = drawn && (zoom || incident) && Math.max(...drawn.trace.rows);
    byId("chosen").replaceChildren(detail ? keyName(detail) : (choice.key ?? ""));
    byId("unzoom").hidden = !zoom && choice.incident === null;
    showTexts({
      "chosen-facts": detail && keyFacts(detail, summary),
      "charts-note": !drawn && noCharts,
      "charts-hint": joined(
        " ",
        choice.incident !== null && !incident && this.source.noIncident,
        detail?.has_wrong_times && "Rows with times far from all the others are drawn where they came.",
        stride > 1 && `Each point stands for ${whole(stride)} rows.`,
        stride > 1 && "Single rows are kept around the start, peak and end of the worst incidents.",
      ),
    });
    this.charts.show(drawn && { ...drawn, detail, summary, incident });
  }

  /** The cards of all keys, or of the chosen one. */
  #listed() {
    const { incidents, missed, summary, detail } = this.#view;
    if (this.#scope === "all") return { incidents, missed, counts: summary };
    return {
      incidents: detail?.cards ?? [],
      missed: missed.filter((it) => it.key_id === detail?.key_id),
      counts: { critical: detail?.critical ?? 0, warnings: detail?.incidents - detail?.critical || 0 },
    };
  }

  #status({ status, compiling, now, last_row_time: last, last_good_time: good, lag, doubt }) {
    if (!this.source.isLive) {
      const stopped = status === "stopped" ? ", stopped early" : "";
      return ["calm", `Report of ${timeText(now).slice(0, 16)} UTC${stopped}`];
    }
    if (this.#paused) return ["calm", "Paused"];
    if (status !== "running") return [status === "stopped" ? "bad" : "calm", ENDINGS[status]];
    if (compiling) return ["warn", "Compiling, the first time only"];
    if (last === null) return ["calm", "Waiting for rows"];
    if (last - (good ?? -Infinity) > QUIET_SECONDS) return ["bad", "Only bad rows are coming"];
    if (now - last < QUIET_SECONDS) return [doubt ? "warn" : "good", "Live"];
    const idle = duration(Math.round(now - last));
    if (lag) return ["bad", `Stalled for ${idle}`];
    return [now - last < IDLE_SECONDS ? "calm" : "warn", `No rows for ${idle}`];
  }

  #pace() {
    const [[then, before], [now, rows]] = [this.#counts[0], this.#counts.at(-1)];
    return now - then > 0.5 && rows >= before ? (rows - before) / (now - then) : null;
  }

  #pause(paused) {
    this.#paused = paused;
    showTexts({ pause: paused ? "Resume" : "Pause" });
    this.#render();
  }

  #go(changes) {
    if (addressOf(changes) !== addressOf({})) history.pushState(null, "", addressOf(changes));
    this.refresh();
  }

  #zoom([from, to]) {
    const { key_id: id, excerpts, whole } = this.#view.detail;
    if (!whole) this.#held = { id, excerpts };
    this.#go({ key: id, from, to });
  }

  #chooseScope(scope) {
    this.#scope = scope;
    history.replaceState(null, "", addressOf({ key: inAddress().key ?? this.#view.detail?.key_id ?? null }));
    this.#render();
  }

  /** Lay the dashboard out for paper, with everything unfolded and every chart drawn. */
  #print(printing) {
    if (printing === this.charts.printing) return;
    for (const fold of document.querySelectorAll("details"))
      [fold.wasOpen, fold.open] = [fold.open, printing || fold.wasOpen];
    document.documentElement.classList.toggle("printing", printing);
    this.charts.printing = printing;
    this.charts.redraw();
  }
}

function keyFacts({ rows, blank, alerts, peak, moved }, { every }) {
  return joined(
    " · ",
    moved && "Moved to another worker",
    rows !== undefined && (every ? `${plural(rows, "interval")} of ${duration(every)}` : plural(rows, "row")),
    blank && `${whole(blank)} with no value`,
    alerts !== undefined && plural(alerts, "alert"),
    alerts && `peak score ${scoreText(peak)}`,
  );
}

function showStatus(tone, text) {
  byId("status").className = `pill ${tone}`;
  showTexts({ status: text });
}

function showSwitch(id, value) {
  for (const button of byId(id).children) button.ariaPressed = button.value === value;
}

(async () => new App(byId("packed-overview") ? await ReportSource.open() : new LiveSource()).run())();
