"""Debezium's change events, read as the rows that they describe."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..names import fold
from ..protocol import Batch

_WRAPPERS = ("", "payload.")  # Kafka Connect's JSON has the second beside a schema, unless told otherwise
_ROWS = ("after.", "before.", "payload.after.", "payload.before.")
_WITHOUT_A_ROW = ["d", "t", "m"]  # a deletion, a truncation, and a message in the log


def unwrapped(batch: Batch, named: Iterable[str]) -> Batch:
    """Put the `after` row in the place of each envelope, and leave out the events that have none.

    The envelope's own columns, such as `source.ts_ms`, are kept for a setting that names them. If one of the
    `named` columns is spelt as in the envelope, such as `after.id`, the batch stays as it is.
    """
    names = batch.rows.schema.names
    wrapper = next((it for it in _WRAPPERS if f"{it}source.connector" in names and f"{it}op" in names), None)
    if wrapper is None or any(fold(name).startswith(_ROWS) for name in named):
        return batch
    columns = dict(zip(names, batch.rows.columns, strict=True))
    inner = {name.removeprefix(wrapper): it for name, it in columns.items() if name.startswith(wrapper)}
    row = {name.removeprefix("after."): it for name, it in inner.items() if name.startswith("after.")}
    about = {
        name: it for name, it in inner.items() if name.partition(".")[0] not in ("after", "before", *row)
    }
    is_kept = pc.invert(pc.is_in(inner["op"].cast(pa.string()), pa.array(_WITHOUT_A_ROW)))
    return replace(
        batch,
        rows=pa.record_batch(about | row).filter(is_kept),
        positions=batch.positions[np.asarray(is_kept)],
        on_request=[*batch.on_request, *about],
    )
