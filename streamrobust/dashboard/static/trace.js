// What a key's charts draw: its buckets, or single rows where those are kept and the zoom is close enough.

const FEW_BUCKETS = 6; // a zoom that is narrower than this says little, and goes to the single rows in it
const KEPT_SHARE = 0.75; // of the rows in a zoom: if so many are kept, they are drawn one by one
const LEAST_STEPS = 30; // on each side of an incident that is zoomed to
const ROW_COLUMNS = ["start", "end", "at", "peak", "rows", "alerts", "position"];
const FIELD_COLUMNS = ["low", "band_low", "band_high", "marked", "expected"];

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const ascending = (values) => Float64Array.from(values.filter((value) => value !== null)).sort();
const quantile = (sorted, share) => sorted[Math.round(share * (sorted.length - 1))];
const usualStep = (places) =>
  quantile(ascending(places.map((x, i) => x - places[i - 1]).filter((step) => step > 0)), 0.75);

/** Return the trace to draw and the range of its axis, or null if there is nothing. */
function chooseTrace({ whole, excerpts }, zoom, incident) {
  const singles = singleRows(excerpts);
  const trace = whole?.at.length ? whole : singles;
  if (!trace) return null;
  const all = rangeOf(trace);
  const wanted = zoom ?? (incident && around(incident, trace, all));
  if (!wanted) return { trace, range: all };
  const inside = (places) => places.filter((x) => wanted[0] <= x && x <= wanted[1]);
  if (trace !== singles && singles && inside(singles.at).length) {
    const rows = trace.rows.reduce((sum, n, i) => sum + n * overlap(trace.start[i], trace.end[i], wanted), 0);
    if (inside(singles.at).length >= KEPT_SHARE * rows || inside(trace.at).length < FEW_BUCKETS) {
      const [first, last] = rangeOf(singles, wanted);
      const goesOn = incident?.kind === "silent" && !zoom;
      return {
        trace: singles,
        range: [first, goesOn ? Math.max(last, Math.min(incident.end, wanted[1])) : last],
      };
    }
  }
  return { trace, range: wanted };
}

/** The axis on which a trace, or the part of it between two places, reaches from end to end. */
function rangeOf({ at, start, end }, [from, to] = [-Infinity, Infinity]) {
  const step = usualStep(at) / 2 || 1;
  const places = [...start, ...end].filter((x) => from <= x && x <= to);
  return [Math.min(...places) - step, Math.max(...places) + step];
}

/** An incident with as much again on each side, as far as there are rows. */
function around({ start, end, kind }, trace, all) {
  const step = usualStep(trace.at) / Math.max(...trace.rows) || 1;
  const [first, last] = [start, end].map((x) => clamp(x, ...all));
  const reach = kind === "silent" ? Math.max(last, end) : last;
  const margin = Math.max(reach - first, LEAST_STEPS * step);
  return [Math.max(first - margin, all[0]), Math.min(reach + margin, Math.max(all[1], reach))];
}

/** The share of a bucket that lies in a range. */
function overlap(start, end, [from, to]) {
  if (end <= start) return Number(from <= start && start <= to);
  return Math.max(0, Math.min(end, to) - Math.max(start, from)) / (end - start);
}

/** Join traces of single rows, which may overlap, and of which the older may lack fields. */
function singleRows(excerpts) {
  const places = excerpts.flatMap((from) =>
    from.position.map((row, i) => [`${row} ${from.at[i]}`, [from, i]]),
  );
  const rows = [...new Map(places).values()].sort(([a, i], [b, j]) => a.at[i] - b.at[j]);
  if (!rows.length) return null;
  const columns = (names, holder) =>
    Object.fromEntries(names.map((name) => [name, rows.map(([from, i]) => holder(from)?.[name][i] ?? null)]));
  const field = (_, j) => columns(FIELD_COLUMNS, (from) => from.fields[j]);
  const fields = Array.from({ length: Math.max(...excerpts.map((from) => from.fields.length)) }, field);
  return { ...columns(ROW_COLUMNS, (from) => from), fields };
}
