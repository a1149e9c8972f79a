"""The thesis's generated data sets, and the reader of the real ones."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats


def read_table(folder, name):
    """Read NAME.parquet or NAME.csv from anywhere under the data folder."""
    for extension, read in (("parquet", pd.read_parquet), ("csv", pd.read_csv)):
        for path in sorted(Path(folder).rglob(f"{name}.{extension}")):
            return read(path)
    raise FileNotFoundError(
        f"no {name}.parquet or {name}.csv under {folder}; see benchmarks/papers/results/README.md"
    )


def read_task(folder, name):
    table = read_table(folder, name)
    return table.drop(columns="target").to_numpy(), table["target"].to_numpy()


def blobs(rng, rows, outliers=0, variance=1.4):
    """§5.5.1: class 1 about (−1, −1), class 0 about (1, 1), then outliers of class 1 about (24, 8)."""
    y = np.arange(rows) % 2
    X = rng.normal(1 - 2 * y[:, None], np.sqrt(variance), (rows, 2))
    far = rng.normal((24, 8), np.sqrt(0.1), (outliers, 2))
    return np.vstack([X, far]), np.append(y, np.ones(outliers, int))


def moons(rng, rows, noise, outliers=0):
    """Two interlaced half circles, of which the last `outliers` rows are class 1 at (0, 5)."""
    y, angle = np.arange(rows) % 2, rng.uniform(0, np.pi, rows)
    arc = np.column_stack([np.cos(angle), np.sin(angle)])
    X = np.where(y[:, None], (1, 0.5) - arc, arc) + rng.normal(0, noise, (rows, 2))
    X[rows - outliers :], y[rows - outliers :] = (0, 5), 1
    return X, y


def line(rng, outliers=None):
    """§6.7.3: 570 points of y = 10z + 20 + noise, then 30 outliers in the "response" or the "predictor"."""
    z = rng.uniform(-3, 3, 600)
    y = 10 * z + 20 + rng.normal(size=600)
    if outliers == "response":
        y[570:] = rng.normal(100, 0.1, 30)
    elif outliers == "predictor":
        z[570:], y[570:] = rng.normal(24, 0.1, (2, 30))
    return z[:, None], y


def pareto(rng, shape, size):
    return 1 + rng.pareto(shape, size)


def skewed_cloud(rng):
    """Dataset 6 of §4.6.2: 95 points of a mixture of Student laws with mean 0.12, then 5 outliers."""
    covariance = stats.invwishart(400, np.eye(200)).rvs(random_state=rng)
    inliers = stats.multivariate_t(shape=covariance, df=6).rvs(95, random_state=rng)
    inliers[:38] += 0.3
    return np.vstack([inliers, rng.normal(10, 1, (5, 200))])
