// Where views come from: the server, or the blocks that are packed into a report.

const TIMEOUT_MS = 15_000;
const MOST_EXCERPTS = 32; // of one zoom, as on the server

class LiveSource {
  isLive = true;
  noCharts =
    "The page has no rows of this key. None has come since the monitor started, or they made room for others.";
  noIncident =
    "The page does not have this incident. It may be past the time for which it is kept, or with another worker.";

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
    document.head.append(element("script", "", await unpack("plotly")));
    return Object.assign(new ReportSource(), { overview: JSON.parse(await unpack("overview")) });
  }

  async view(wanted) {
    const { keys: all, matches, incidents, missed, groups } = this.overview;
    const keys = all.filter((key) => isFound(key, wanted.search));
    const cards = [
      ...new Map(
        [...incidents, ...Object.values(groups).flat(), ...missed].map((it) => [it.id, it]),
      ).values(),
    ];
    const listed = cards.find(({ id }) => id === wanted.incident);
    const detail = await this.#detail(listed?.key_id ?? wanted.key ?? keys[0]?.key_id, cards, wanted);
    const focus = listed ?? detail?.incidents.find(({ id }) => id === wanted.incident) ?? null;
    return {
      ...this.overview,
      keys: keys.slice(0, 100),
      matches: wanted.search ? keys.length : matches,
      unsearched: wanted.search ? matches - all.length : 0,
      recent: false,
      focus,
      members: groups[focus?.group] ?? [],
      detail,
    };
  }

  /** A key that has no charts may still have cards, and their rows. */
  async #detail(id, cards, { incident, from, to }) {
    const isOwn = (it) => it.key_id === id;
    const [key, charts] = [this.overview.keys.find(isOwn), this.overview.charts.find(isOwn)];
    const [own, kept] = [cards.filter(isOwn), this.overview.excerpts.filter(isOwn)];
    if (!key && !own.length) return null;
    const inZoom = kept.filter(({ first, last }) => from !== null && first <= to && from <= last);
    const shown = [
      ...kept.filter((it) => it.id === incident),
      ...(inZoom.length <= MOST_EXCERPTS ? inZoom : []),
    ];
    const read = async ({ block }) => JSON.parse(await unpack(block));
    const { partition, labels, key: name } = key ?? own[0];
    const incidents = own.filter(({ kind }) => kind !== "missed");
    const faults = own.filter(({ kind }) => kind === "missed").map(({ start, end }) => [start, end]);
    const bare = { key_id: id, key: name, partition, labels, ...key, incidents, faults, whole: null };
    return { ...(charts ? await read(charts) : bare), excerpts: await Promise.all(shown.map(read)) };
  }
}

function unpack(name) {
  const bytes = Uint8Array.from(atob(byId(`packed-${name}`).textContent), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}
