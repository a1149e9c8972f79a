"""A finished run as one HTML file that needs nothing else."""

import base64
import gzip
from pathlib import Path

import msgspec

from streamrobust.saving.envelope import write_whole

from . import assets, views
from .board import Board

LISTED_KEYS = 1_000
CHART_BYTES = 1_500_000  # compressed; keys get their charts in order of trouble until this is spent
POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"


def write_report(board: Board, path: Path) -> None:
    """Write the whole run. If that fails, what the file held before is still there."""
    overview = views.overview(board, recent=False, most=LISTED_KEYS)
    blocks: list[str] = []
    spent = 0
    for key in overview["keys"]:
        if spent >= CHART_BYTES:
            break
        key["block"] = f"key-{len(blocks)}"
        blocks.append(_block(key["block"], msgspec.json.encode(views.detail(board, key["id"], recent=False))))
        spent += len(blocks[-1])
    blocks += [_block("overview", msgspec.json.encode(overview)), _block("plotly", assets.plotly())]
    page = assets.html(
        head=f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">',
        scripts="\n".join([*blocks, f"<script>{assets.script()}</script>"]),
    )
    write_whole(path, page.encode())


def _block(name: str, data: bytes) -> str:
    packed = base64.b64encode(gzip.compress(data, 6, mtime=0)).decode()
    return f'<script type="application/gzip" id="packed-{name}">{packed}</script>'
