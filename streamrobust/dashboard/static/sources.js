// Where views come from: the server, or the blocks that are packed into a report.

const TIMEOUT_MS = 15_000;
const MOST_EXCERPTS = 32; // that a report unpacks for one zoom, the nearest
const LISTED_KEYS = 100;

class LiveSource {
  isLive = true;
  noCharts =
    "The dashboard has no rows of this key. None has come since the monitor started, or they made room for others.";
  noIncident =
    "The dashboard does not have this incident. It may be past the time for which it is kept, or with another worker.";

  async view(wanted) {
    const query = new URLSearchParams(Object.entries(wanted).filter(([, value]) => value !== null));
    const response = await fetch(`_dashboard/view?${query}`, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (!response.ok) throw new Error(response.statusText);
    return response.json();
  }
}

class ReportSource {
  isLive = false;
  noCharts = "To stay small, a report has charts only for the keys in most trouble.";
  noIncident = "The report does not have this incident.";

  static async open() {
    document.head.append(element("script", await unpack("plotly")));
    return Object.assign(new ReportSource(), { overview: await read("overview") });
  }

  async view(wanted) {
    const { keys: all, matches, incidents, missed, groups } = this.overview;
    const words = wanted.search.toLowerCase().split(/\s+/);
    const keys = all.filter(({ searched }) => words.every((word) => searched.includes(word)));
    const cards = new Map(
      [...incidents, ...Object.values(groups).flat(), ...missed].map((it) => [it.id, it]),
    );
    const listed = cards.get(wanted.incident);
    const detail = await this.#detail(listed?.key_id ?? wanted.key ?? keys[0]?.key_id, cards, wanted);
    const focus = listed ?? detail?.cards.find(({ id }) => id === wanted.incident) ?? null;
    const counts = wanted.search && { matches: keys.length, unsearched: matches - all.length };
    const members = groups[focus?.group] ?? [];
    return { ...this.overview, ...counts, keys: keys.slice(0, LISTED_KEYS), focus, members, detail };
  }

  /** A key that has no charts may still have cards, and their rows. */
  async #detail(id, cards, { incident, from, to }) {
    const [charts, excerpts] = [this.overview.charts, this.overview.excerpts].map((pairs) => new Map(pairs));
    const own = [...cards.values()].filter((it) => it.key_id === id);
    const key = this.overview.keys.find((it) => it.key_id === id);
    if (!key && !own.length) return null;
    const distance = ({ start, end }) => Math.max(start - to, from - end);
    const near =
      from === null ? [] : own.filter((it) => excerpts.has(it.id)).sort((a, b) => distance(a) - distance(b));
    const ids = [incident, ...near.slice(0, MOST_EXCERPTS).map((it) => it.id)].filter((it) =>
      excerpts.has(it),
    );
    const rows = await Promise.all(ids.map((it) => read(excerpts.get(it))));
    const faults = own.filter(({ kind }) => kind === "missed").map(({ start, end }) => [start, end]);
    const { partition, labels, key: name } = key ?? own[0];
    const bare = {
      key_id: id,
      key: name,
      partition,
      labels,
      ...key,
      cards: own.filter((it) => it.group),
      faults,
    };
    return { ...(charts.has(id) ? await read(charts.get(id)) : bare), excerpts: rows.flat() };
  }
}

const read = async (name) => JSON.parse(await unpack(name));

function unpack(name) {
  const bytes = Uint8Array.from(atob(byId(`packed-${name}`).textContent), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}
