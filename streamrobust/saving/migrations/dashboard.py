"""The dashboard's parts, as 0.3.0 saved them."""

import numpy as np

from ..versions import Export


def with_buckets_as_points(old: Export) -> Export:
    """Buckets were a column for each name, and a mark was valid where it had a score."""
    it = old["buckets"]
    scalars = [it[name] for name in ("start", "end", "peak_at", "peak", "rows", "alerts")]
    marks = [np.where(it["mark_score"] > 0, it[name], np.nan) for name in ("mark_value", "mark_expected")]
    buckets = np.column_stack([*scalars, -it["low"], it["high"], -it["band_low"], it["band_high"], *marks])
    return old | {"stats": old["tally"], "buckets": buckets}


def with_one_excerpt(old: Export) -> Export:
    """Rows were kept in windows. One that had yet to fill was None, and its rows are with its key's."""
    windows = [rows for _, rows in old["windows"] if rows is not None]
    rows = np.concatenate([np.empty((0, 3 + 4 * len(old["fields"]))), *windows])
    once = np.unique(rows[:, [1, 0]], axis=0, return_index=True)[1]  # by position, and then by time
    return old | {"rows": rows[once]} if old["windows"] else old | {"fields": []}
