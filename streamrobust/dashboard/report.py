"""A finished run as one HTML file that needs nothing else."""

import base64
import gzip
from collections.abc import Iterable
from itertools import chain
from operator import itemgetter
from pathlib import Path

import msgspec

from streamrobust.saving.envelope import write_whole

from . import assets
from .charts import Chart, View
from .dashboard import Dashboard
from .views import Views

LISTED_KEYS = 1_000
CHART_BYTES, EXCERPT_BYTES = 800_000, 1_000_000  # These bytes of the file are spent on the worst first.
CITED_BYTES = 15_000_000  # Before those, this much more of each may go to a backtest's mistakes.
POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"


def write_report(dashboard: Dashboard, path: Path) -> None:
    """Write the whole run. If that fails, what the file held before is still there."""
    views = Views(dashboard, recent=False)
    overview = views.overview(most=LISTED_KEYS)
    leaders = sorted(
        overview["incidents"], key=itemgetter("critical", "magnitude", "peak_score"), reverse=True
    )
    groups = {it["group"]: views.members(it["group"]) for it in leaders if it["members"] > 1}
    mistakes = [*overview["missed"], *filter(itemgetter("false"), leaders)]
    cards = chain(filter(itemgetter("critical"), leaders), *groups.values(), leaders)
    blocks: list[str] = []
    numbers: dict[str, dict[str, int]] = {"key_id": {}, "id": {}}  # of each key's block, and of each card's

    def spend(room: int, items: Iterable[View], by: str) -> int:
        """Pack the charts of keys or the rows of cards while there is room, and return what is left."""
        for item in items:
            slot = dashboard.keys.slots.get(item["key_id"])
            if room > 0 and slot is not None and item[by] not in numbers[by]:
                value = Chart(dashboard, slot).near((), item[by]) if by == "id" else views.detail(item[by])
                if value:
                    numbers[by][item[by]] = len(blocks)
                    blocks.append(_block(len(blocks), msgspec.json.encode(value)))
                    room -= len(blocks[-1])
        return max(room, 0)

    spend(CITED_BYTES, mistakes, "id")
    spend(CITED_BYTES, mistakes, "key_id")
    spend(CHART_BYTES + spend(EXCERPT_BYTES, cards, "id"), overview["keys"], "key_id")
    overview |= {
        "groups": groups,
        "charts": [*numbers["key_id"].items()],
        "excerpts": [*numbers["id"].items()],
    }
    blocks += [_block("overview", msgspec.json.encode(overview)), _block("plotly", assets.plotly())]
    head = f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
    write_whole(path, assets.html("\n".join([*blocks, f"<script>{assets.script()}</script>"]), head))


def _block(name: int | str, data: bytes) -> str:
    packed = base64.b64encode(gzip.compress(data, 6, mtime=0)).decode()
    return f'<script type="application/gzip" id="packed-{name}">{packed}</script>'
