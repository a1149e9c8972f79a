"""The regression experiments of chapter 6, and three classics of robust regression."""

import warnings

import numpy as np
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import HuberRegressor, LinearRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.preprocessing import StandardScaler

from benchmarks.papers import data
from benchmarks.papers.figures import boxes, panels
from streamrobust.batch import ReweightedRegressor, RobustRiskRegressor

# Intercept and slopes, and the rows flagged (from 1), in the saved test output of robustbase and MASS.
R_FITS = {
    "starsCYG": ({"ltsReg": (-8.5, 3.046)}, [7, 9, 11, 20, 30, 34]),
    "hbk": ({"ltsReg": (-0.1805, 0.0814, 0.0399, -0.0517)}, list(range(1, 11))),
    "stackloss": (
        {
            "ltsReg": (-37.6525, 0.7977, 0.5773, -0.0671),
            "lmrob": (-41.52462, 0.93885, 0.57955, -0.11292),
            "rlm, bisquare": (-42.2852537, 0.9275471, 0.6507322, -0.112331),
            "rlm, Huber": (-41.0265, 0.8294, 0.9261, -0.1278),
        },
        [1, 3, 4, 21],
    ),
}


def line_error(fit):
    """Return the exact mean squared error on clean data, of which the noise makes 1."""
    return 1 + 3 * (fit.coef_[0] - 10) ** 2 + (fit.intercept_ - 20) ** 2


def line_errors(model, outliers, runs):
    samples = (data.line(np.random.default_rng(run), outliers) for run in range(runs))
    return np.array([line_error(clone(model).fit(*sample)) for sample in samples])


def line_models():
    return {
        "least squares": LinearRegression(),
        "Huber regression": HuberRegressor(),
        "Algorithm 3": RobustRiskRegressor(n_blocks=71, random_state=0),
    }


def line():
    published = {"response": ("fails", "resists", "resists"), "predictor": ("fails", "fails", "resists")}
    titles = (f"Outliers in the {outliers}" for outliers in published)
    for (outliers, claims), axes in zip(published.items(), panels(*titles), strict=True):
        Z, y = data.line(np.random.default_rng(0), outliers)
        ends = np.array([Z.min(axis=0), Z.max(axis=0)])
        axes.scatter(Z, y, s=3, color="grey")
        for (name, model), claim in zip(line_models().items(), claims, strict=True):
            axes.plot(ends, model.fit(Z, y).predict(ends), label=name, linewidth=1)
            error = np.median(line_errors(model, outliers, runs=30))
            yield f"Median MSE, outliers in the {outliers}: {name}", claim, f"{error:.2f}"
        axes.set(xlabel="z", ylabel="y", ylim=(-20, 110))
    axes.legend()


def partition_errors(partition, runs, delta=1.0):
    model = RobustRiskRegressor(n_blocks=71, delta=delta, partition=partition, random_state=0)
    return line_errors(model, "response", runs)


def partitions():
    for name, partition, published in (("1", "fixed", "97.8 ± 577.3"), ("3", "fresh", "2 ± 13")):
        errors = partition_errors(partition, runs=500)
        ours = f"{errors.mean():.3f} ± {errors.std():.3f}, worst {errors.max():.2f}"
        yield f"MSE of Algorithm {name}", published, ours


def crime(folder):
    features = ["population", "perCapInc", "medFamInc", "HousVacant", "LandArea"]
    X = StandardScaler().fit_transform(data.read_table(folder, "communities_crime")[features])
    y = data.read_table(folder, "communities_crime_outcomes")["murders"].to_numpy()
    models = {
        "least squares": (LinearRegression(), "22.1"),
        "Huber regression": (HuberRegressor(), "8.9"),
        "Algorithm 3": (RobustRiskRegressor(n_blocks=450, max_iter=100, random_state=0), "4.2"),
    }
    folds, runs = KFold(500, shuffle=True, random_state=0), {}
    for name, (model, published) in models.items():
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            errors = -cross_val_score(model, X, y, cv=folds, scoring="neg_mean_squared_error")
        runs[name] = np.log(errors)
        ours = f"{np.log(np.median(errors)):.2f} (of the mean: {np.log(errors.mean()):.2f})"
        yield f"Log of the folds' median MSE: {name}", published, ours
    boxes(panels("Communities and Crime, 500 folds")[0], runs, "log MSE of a fold")


def coefficients(values):
    return ", ".join(f"{value:.3f}" for value in values)


def flag_and_refit(X, y):
    """End as ltsReg does: flag rows past 2.5 deviations of a robust fit, and fit the rest by least squares.

    The deviation has Rousseeuw and Leroy's factor for small samples, and a far row is allowed the error of
    extrapolating to it.
    """
    residuals = y - RobustRiskRegressor(contamination=0.3, random_state=0).fit(X, y).predict(X)
    design = np.column_stack([np.ones(len(X)), X])
    sigma = (1 + 5 / (len(X) - design.shape[1])) * np.median(np.abs(residuals)) / stats.norm.ppf(0.75)
    near = design[np.abs(residuals) <= 2.5 * sigma]
    leverage = np.sum(design @ np.linalg.inv(near.T @ near) * design, axis=1)
    outlying = np.abs(residuals) > 2.5 * sigma * np.sqrt(1 + leverage)
    return outlying, LinearRegression().fit(X[~outlying], y[~outlying])


def classics(folder):
    for name, (fits, flagged) in R_FITS.items():
        X, y = data.read_task(folder, name)
        outlying, refit = flag_and_refit(X, y)
        rows = (", ".join(map(str, numbers)) for numbers in (flagged, np.flatnonzero(outlying) + 1))
        yield f"{name}: rows flagged", *rows
        for method, published in fits.items():
            if method == "ltsReg":
                ours, fit = "Algorithm 3, then least squares", refit
            else:
                ours, fit = "Huber weights", ReweightedRegressor(LinearRegression()).fit(X, y).estimator_
            yield (
                f"{name}: {method} beside {ours}",
                coefficients(published),
                coefficients([fit.intercept_, *fit.coef_]),
            )


GENERATED = (line, partitions)
REAL = (crime, classics)
