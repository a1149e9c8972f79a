"""One look for all figures, and files small enough to keep in the repository."""

import io

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

plt.switch_backend("agg")
plt.rcParams.update(
    {"font.size": 8, "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}
)


def panels(*titles, rows=1):
    """Start a figure, and return its axes in reading order."""
    columns = len(titles) // rows
    size = (min(9.6, 4.2 * columns), 2.6 * rows)
    _, grid = plt.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)
    for axes, title in zip(grid.flat, titles, strict=True):
        axes.set_title(title)
    return list(grid.flat)


def band(axes, x, runs, label):
    """Draw the median and quartiles of the runs at each x."""
    low, median, high = np.quantile(runs, [0.25, 0.5, 0.75], axis=1)
    axes.plot(x, median, label=label)
    axes.fill_between(x, low, high, alpha=0.2)


def boxes(axes, runs, label):
    axes.boxplot(list(runs.values()), tick_labels=list(runs), orientation="horizontal", showfliers=False)
    axes.invert_yaxis()
    axes.set_xlabel(label)


def save_figure(path):
    """Save and close the open figure. Return whether there was one."""
    if not plt.get_fignums():
        return False
    picture = io.BytesIO()
    plt.savefig(picture, dpi=100)
    plt.close()
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.open(picture).convert("RGB").quantize(64, Image.Quantize.FASTOCTREE).save(path, optimize=True)
    return True
