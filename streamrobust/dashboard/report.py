"""A finished run as one HTML file that needs nothing else."""

import base64
import gzip
from operator import itemgetter
from pathlib import Path

import msgspec

from streamrobust.saving.envelope import write_whole

from . import assets, views
from .board import Board
from .charts import Chart, View

LISTED_KEYS = 1_000
DATA_BYTES = 1_800_000  # as written; keys get their charts in order of trouble until this is spent
EXCERPT_BYTES = 1_000_000  # of that, at most, for the single rows around incidents, the worst first
POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"


def write_report(board: Board, path: Path) -> None:
    """Write the whole run. If that fails, what the file held before is still there."""
    overview = views.overview(board, recent=False, most=LISTED_KEYS)
    blocks = _excerpts(board, overview["incidents"])
    blocks += _charts(board, overview["keys"], DATA_BYTES - sum(map(len, blocks)))
    blocks += [_block("overview", msgspec.json.encode(overview)), _block("plotly", assets.plotly())]
    page = assets.html(
        head=f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">',
        scripts="\n".join([*blocks, f"<script>{assets.script()}</script>"]),
    )
    write_whole(path, page.encode())


def _excerpts(board: Board, incidents: list[View]) -> list[str]:
    """Pack the rows around incidents, and tell each incident its block and the times that it holds."""
    blocks: list[str] = []
    for incident in sorted(incidents, key=itemgetter("critical", "weight"), reverse=True):
        slot = board.roster.slots.get(incident["id"])
        if slot is None or sum(map(len, blocks)) >= EXCERPT_BYTES:
            continue
        for excerpt in Chart(board, slot).near(None, incident["incident"]):
            incident["block"], incident["kept"] = (
                f"rows-{len(blocks)}",
                [min(excerpt["at"]), max(excerpt["at"])],
            )
            blocks.append(_block(incident["block"], msgspec.json.encode(excerpt)))
    return blocks


def _charts(board: Board, keys: list[View], room: int) -> list[str]:
    blocks: list[str] = []
    for key in keys:
        if room <= 0:
            break
        key["block"] = f"key-{len(blocks)}"
        blocks.append(_block(key["block"], msgspec.json.encode(views.detail(board, key["id"], recent=False))))
        room -= len(blocks[-1])
    return blocks


def _block(name: str, data: bytes) -> str:
    packed = base64.b64encode(gzip.compress(data, 6, mtime=0)).decode()
    return f'<script type="application/gzip" id="packed-{name}">{packed}</script>'
