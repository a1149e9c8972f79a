"""What a monitor's models are given, after reading and pivoting."""

import numpy as np

from streamrobust.monitor import Monitor


def wide_rows(batches, **flags):
    """Return each row's key, its time in seconds and the fields that have a value, and the rejects."""
    monitor, read, rejects = Monitor(**flags), [], []
    for batch in batches:
        rows, bad = monitor._reader.read(batch, monitor._stages)
        read, rejects = read + rows, rejects + bad
    found = [
        (
            rows.keys.texts[rows.keys.codes[i]],
            int(rows.times[i]) // 10**6 if len(rows.times) else None,
            {
                name: float(it[i])
                for name, it in zip(rows.names, rows.columns, strict=True)
                if not np.isnan(it[i])
            },
        )
        for rows in read + monitor._reader.flush(monitor._stages)
        for i in range(len(rows))
    ]
    return sorted(found, key=lambda row: (row[1] or 0, row[0])), rejects
