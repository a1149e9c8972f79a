// Where views come from: the server, or the blocks that are packed into a report.

const PATIENCE_MS = 15_000;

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

  async view({ key, search }) {
    const all = this.overview.keys;
    const keys = all.filter((each) => each.key.toLowerCase().includes(search.toLowerCase()));
    const block = (key === null ? keys[0] : all.find((each) => each.id === key))?.block;
    return {
      ...this.overview,
      keys: keys.slice(0, 100),
      matches: search ? keys.length : this.overview.matches,
      recent: false,
      detail: block ? JSON.parse(await unpack(block)) : null,
    };
  }
}

function unpack(name) {
  const bytes = Uint8Array.from(atob(byId(`packed-${name}`).textContent), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}
