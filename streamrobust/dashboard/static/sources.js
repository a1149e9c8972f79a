// Where views come from: the server, or the blocks that are packed into a report.

const PATIENCE_MS = 15_000;
const MOST_EXCERPTS = 32; // of one zoom, as on the server

class LiveSource {
  isLive = true;
  noCharts = "This key has not come yet, or it was dropped to make room for others.";

  async view(wanted) {
    const query = new URLSearchParams(Object.entries(wanted).filter(([, value]) => value !== null));
    const response = await fetch(`_page/view?${query}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (!response.ok) throw new Error(response.statusText);
    return response.json();
  }
}

class ReportSource {
  isLive = false;
  noCharts = "To stay small, a report has charts only for the keys in most trouble.";

  static async open() {
    document.head.append(element("script", "", await unpack("plotly")));
    return Object.assign(new ReportSource(), { overview: JSON.parse(await unpack("overview")) });
  }

  async view(wanted) {
    const { keys: all, matches } = this.overview;
    const keys = all.filter((each) => each.key.toLowerCase().includes(wanted.search.toLowerCase()));
    return {
      ...this.overview,
      keys: keys.slice(0, 100),
      matches: wanted.search ? keys.length : matches,
      unsearched: wanted.search ? matches - all.length : 0,
      recent: false,
      detail: await this.#detail(wanted.key ?? keys[0]?.id, wanted),
    };
  }

  /** A key that has no charts may still have incidents, and their rows. */
  async #detail(id, { incident: number, from, to }) {
    const incidents = this.overview.incidents.filter((incident) => incident.id === id);
    const key = this.overview.keys.find((each) => each.id === id);
    if (!key && !incidents.length) return null;
    const kept = incidents.filter((incident) => incident.block);
    const inZoom = kept.filter(({ kept: [first, last] }) => from !== null && first <= to && from <= last);
    const shown = [
      ...kept.filter(({ incident }) => String(incident) === number),
      ...(inZoom.length <= MOST_EXCERPTS ? inZoom : []),
    ];
    const read = async ({ block }) => JSON.parse(await unpack(block));
    const { partition, labels, key: name } = key ?? incidents[0];
    const bare = { id, key: name, partition, labels, ...key, incidents, whole: null, ranges: [] };
    return { ...(key?.block ? await read(key) : bare), excerpts: await Promise.all(shown.map(read)) };
  }
}

function unpack(name) {
  const bytes = Uint8Array.from(atob(byId(`packed-${name}`).textContent), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}
