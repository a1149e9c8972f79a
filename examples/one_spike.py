"""A river pipeline before and after one spike, and then on a stream of which a tenth is wrong.

    python examples/one_spike.py [PICTURE]

It prints each model's error and draws it, with matplotlib. The README shows docs/figures/one_spike.png.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from river import linear_model, preprocessing

from streamrobust.compose import Reweighted
from streamrobust.datasets import Corrupted, Regression
from streamrobust.linear_model import RobustRegressor
from streamrobust.preprocessing import RobustScaler

SPIKE, DIRTY, END = 2000, 6000, 9000  # rows
SMOOTHING = 100  # events to a point of the plot

models = {
    "river: StandardScaler | LinearRegression": (
        preprocessing.StandardScaler() | linear_model.LinearRegression()
    ),
    "ours: RobustScaler | Reweighted(LinearRegression)": (
        RobustScaler(seed=0) | Reweighted(linear_model.LinearRegression(), seed=0)
    ),
    "ours: RobustRegressor": RobustRegressor(seed=0),
}

clean = list(Regression(END, n_features=5, seed=0))
stream = clean[:DIRTY] + list(Corrupted(clean[DIRTY:], targets=0.05, leverage=0.05, seed=0))
x, y = stream[SPIKE]
stream[SPIKE] = dict.fromkeys(x, -999_999.0), y  # the logger writes its code for "no reading", once

# Every model predicts each event and then learns it. It is judged on the good events alone.
good = np.array([seen == true for seen, true in zip(stream, clean, strict=True)])
errors = {name: np.empty(END) for name in models}
for row, (x, y) in enumerate(stream):
    for name, model in models.items():
        errors[name][row] = abs(model.predict_one(x) - y) if good[row] else np.nan
        model.learn_one(x, y)

periods = {
    "before": slice(SPIKE // 2, SPIKE),
    "one spike": slice(SPIKE, DIRTY),
    "10% wrong": slice(DIRTY, END),
}
print(f"{'mean absolute error':50}" + "".join(f"{period:>12}" for period in periods))
for name, error in errors.items():
    print(f"{name:50}" + "".join(f"{np.nanmean(error[rows]):12.2f}" for rows in periods.values()))

figure = Figure(figsize=(9, 4), layout="constrained")
axes = figure.subplots()
axes.axvline(SPIKE, color="0.4", linestyle=":")
axes.axvspan(DIRTY, END, color="0.93")
for row, event in {SPIKE: "one spike", DIRTY: "10% of events are wrong"}.items():
    axes.text(row + 80, 0.97, event, transform=axes.get_xaxis_transform(), va="top")
styles = [("#d55e00", 3.0), ("#56b4e9", 1.5), ("#003f73", 1.5)]
for (name, error), (colour, width) in zip(errors.items(), styles, strict=True):
    smooth = np.nanmean(error.reshape(-1, SMOOTHING), axis=1)
    axes.plot(np.arange(SMOOTHING, END + 1, SMOOTHING), smooth, color=colour, linewidth=width, label=name)
axes.set(xlabel="events", ylabel="mean absolute error on good events", yscale="log", xlim=(0, END))
axes.yaxis.set_major_formatter("{x:g}")
axes.margins(y=0.15)
axes.spines[["top", "right"]].set_visible(False)
figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize="small")
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "one_spike.png", dpi=130)
