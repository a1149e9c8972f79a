"""A finished run as one HTML file that needs nothing else."""

import base64
import gzip
from collections.abc import Iterable
from pathlib import Path

import msgspec

from streamrobust.saving.envelope import write_whole

from . import assets, views
from .cards import Cards
from .charts import Chart, View
from .dashboard import Dashboard

LISTED_KEYS = 1_000
CHART_BYTES, EXCERPT_BYTES = 800_000, 1_000_000  # These bytes of the file are spent on the worst first.
CITED_BYTES = 30_000_000  # Before those, this much more may go to the charts that the cards lead to.
POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"


def write_report(dashboard: Dashboard, path: Path) -> None:
    """Write the whole run. If that fails, what the file held before is still there."""
    cards = Cards(dashboard)
    overview = views.overview(cards, recent=False, most=LISTED_KEYS)
    leaders = sorted(overview["incidents"], key=_rank, reverse=True)
    groups = {it["group"]: cards.members(it["group"]) for it in leaders if it["members"] > 1}
    missed = [cards.missed(fault) for fault in dashboard.backtest.missed]
    mistakes = [*missed, *(it for it in leaders if it["false"])]
    members = [member for group in groups.values() for member in group]

    contents = _Contents(cards)
    contents.add_excerpts(mistakes, CITED_BYTES // 2)
    contents.add_charts(mistakes, CITED_BYTES // 2)
    spare = contents.add_excerpts([it for it in leaders if it["critical"]] + members + leaders, EXCERPT_BYTES)
    contents.add_charts(overview["keys"], CHART_BYTES + spare)
    overview |= {"groups": groups, "missed": missed, "charts": contents.charts, "excerpts": contents.excerpts}
    blocks = [
        *contents.blocks,
        _block("overview", msgspec.json.encode(overview)),
        _block("plotly", assets.plotly()),
    ]
    page = assets.html(
        head=f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">',
        scripts="\n".join([*blocks, f"<script>{assets.script()}</script>"]),
    )
    write_whole(path, page.encode())


class _Contents:
    """Packed blocks, and for the charts of each key and the rows of each card the name of their block."""

    def __init__(self, cards: Cards) -> None:
        self.blocks: list[str] = []
        self.charts: list[View] = []
        self.excerpts: list[View] = []
        self._cards = cards

    def add_excerpts(self, cards: Iterable[View], room: int) -> int:
        """Return the room that is left."""
        dashboard, done = self._cards.dashboard, {it["id"] for it in self.excerpts}
        for card in cards:
            slot = dashboard.roster.slots.get(card["key_id"])
            if room > 0 and slot is not None and card["id"] not in done:
                done.add(card["id"])
                for rows in Chart(dashboard, slot).near(None, card["id"], is_open=card["open"]):
                    place = {"first": min(rows["at"]), "last": max(rows["at"]), "block": self._add(rows)}
                    self.excerpts.append({"id": card["id"], "key_id": card["key_id"], **place})
                    room -= len(self.blocks[-1])
        return max(room, 0)

    def add_charts(self, keys: Iterable[View], room: int) -> None:
        done = {it["key_id"] for it in self.charts}
        for key_id in dict.fromkeys(key["key_id"] for key in keys):
            if (
                room > 0
                and key_id not in done
                and (charts := views.detail(self._cards, key_id, recent=False))
            ):
                self.charts.append({"key_id": key_id, "block": self._add(charts)})
                room -= len(self.blocks[-1])

    def _add(self, value: View) -> str:
        name = str(len(self.blocks))
        self.blocks.append(_block(name, msgspec.json.encode(value)))
        return name


def _rank(card: View) -> tuple[bool, float, float]:
    return card["critical"], card["magnitude"], card["peak_score"]


def _block(name: str, data: bytes) -> str:
    packed = base64.b64encode(gzip.compress(data, 6, mtime=0)).decode()
    return f'<script type="application/gzip" id="packed-{name}">{packed}</script>'
