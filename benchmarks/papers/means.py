"""Chapters 3 and 4: estimating a mean."""

import time

import numpy as np

from benchmarks.papers import data
from benchmarks.papers.figures import boxes, panels
from streamrobust.batch import HuberOfMeans, MEstimator

OUTLIERS = {"n²": lambda n: n**2.0, "n⁵": lambda n: n**5.0, "exp(n²/1000)": lambda n: np.exp(n**2 / 1000)}
# Pareto shape, and where 5% of the points are moved to.
PARETO_SETS = {
    "Pareto(10)": (10, None),
    "Pareto(3)": (3, None),
    "Pareto(5), 5% at 3": (5, 3),
    "Pareto(5), 5% at 10": (5, 10),
}


def location(estimator, sample):
    return estimator.fit(sample).location_


def errors_with_one_outlier(outlier, n, runs):
    """Return each estimator's mean distance from 0."""
    samples = np.random.default_rng(n).normal(size=(runs, n))
    samples[:, -1] = OUTLIERS[outlier](n)
    errors = {"median": np.abs(np.median(samples, axis=1)).mean()}
    for psi in ("huber", "catoni", "polynomial"):
        estimator = MEstimator(psi=psi, beta=1.0, p=4)
        errors[psi] = np.mean([abs(location(estimator, sample)) for sample in samples])
    return errors


def outlier_size():
    sizes = [35, 70, 140, 280, 560]
    published = ["all four", "all but the polynomial", "Huber and the median"]
    titles = (f"One outlier at {outlier}" for outlier in OUTLIERS)
    for outlier, survivors, axes in zip(OUTLIERS, published, panels(*titles), strict=True):
        errors = [errors_with_one_outlier(outlier, n, runs=50) for n in sizes]
        for name in errors[0]:
            axes.loglog(sizes, [error[name] for error in errors], label=name)
        axes.set(xlabel="n", ylabel="mean distance from 0", ylim=(0.01, 100))
        axes.set_xticks(sizes, map(str, sizes))
        axes.minorticks_off()
        ours = ", ".join(f"{name} {error:.2g}" for name, error in errors[-1].items())
        yield f"Error at n = 560, outlier at {outlier}", f"converge: {survivors}", ours
    axes.legend()


def lepski_errors(name, runs):
    """Return each estimator's errors on samples of 100, and the median β that each t chose."""
    shape, outlier = PARETO_SETS[name]
    rng, mean = np.random.default_rng(0), shape / (shape - 1)
    samples = data.pareto(rng, shape, (runs, 100))
    if outlier:
        samples[rng.random(samples.shape) < 0.05] = outlier
    grid = [[location(MEstimator(beta=beta), x) for x in samples] for beta in np.geomspace(0.05, 20, 15)]
    errors = {
        "median": np.abs(np.median(samples, axis=1) - mean),
        "best fixed β": min(np.abs(np.array(grid) - mean), key=np.mean),
    }
    betas = {}
    for t in (0.1, 1, 5):
        fits = [MEstimator(beta="lepski", t=t).fit(sample) for sample in samples]
        errors[f"t = {t}"] = np.abs([fit.location_ - mean for fit in fits])
        betas[t] = np.median([fit.beta_ for fit in fits])
    return errors, betas


def lepski():
    published = ["large t is best; β reaches its cap", "large t is best", "β stops early", "small t is best"]
    for name, claim, axes in zip(PARETO_SETS, published, panels(*PARETO_SETS, rows=2), strict=True):
        errors, betas = lepski_errors(name, runs=200)
        boxes(axes, errors, "absolute error")
        ours = ", ".join(f"{estimator}: {error.mean():.3f}" for estimator, error in errors.items())
        yield f"Mean error, {name}", claim, f"{ours}; β = {betas[5]:.2g} at t = 5"


def hanson_wright(dimension, n=50):
    return np.sqrt((2 * dimension + 9 * np.log(1 / 0.05)) / n)


def gaussian_error(dimension, runs):
    """Return Huber's mean error on Dataset 5 at the best β, and the seconds that one fit takes."""
    samples = np.random.default_rng(dimension).normal(size=(runs + 1, 50, dimension))
    samples[:, -5:] += 10
    candidates = [MEstimator(beta=factor * np.sqrt(dimension)) for factor in (0.5, 1, 2)]
    estimator = min(candidates, key=lambda candidate: np.linalg.norm(location(candidate, samples[0])))
    started = time.process_time()
    error = np.mean([np.linalg.norm(location(estimator, sample)) for sample in samples[1:]])
    return error, (time.process_time() - started) / runs


def skewed_errors(runs):
    """Return each estimator's log errors on Dataset 6, with β and K tuned on three more samples."""
    rng = np.random.default_rng(0)
    samples = [data.skewed_cloud(rng) for _ in range(runs + 3)]

    def log_errors(estimate, chosen=samples[3:]):
        return np.log([np.linalg.norm(estimate(sample) - 0.12) for sample in chosen])

    def tuned(candidates):
        estimates = [lambda x, candidate=candidate: location(candidate, x) for candidate in candidates]
        return min(estimates, key=lambda estimate: log_errors(estimate, samples[:3]).mean())

    betas = (0.3, 1, 2, 3, 5)
    homes = [HuberOfMeans(n_blocks=k, beta=beta, random_state=0) for k in (20, 33, 50) for beta in betas]
    return {
        "mean": log_errors(lambda x: x.mean(axis=0)),
        "coordinate median": log_errors(lambda x: np.median(x, axis=0)),
        "Huber": log_errors(tuned([MEstimator(beta=beta) for beta in betas])),
        "HOME": log_errors(tuned(homes)),
        "mean of the inliers": log_errors(lambda x: x[:-5].mean(axis=0)),
    }


def dimension():
    dimensions = np.array([10, 100, 1000, 3000, 10_000])
    errors, seconds = np.transpose([gaussian_error(d, runs=10) for d in dimensions])
    left, middle, right = panels("Dataset 5: error", "Dataset 5: seconds for one fit", "Dataset 6")
    left.plot(dimensions, errors, label="Huber")
    left.plot(dimensions, hanson_wright(dimensions), "--", label="Hanson–Wright bound")
    left.legend()
    middle.plot(dimensions, seconds)
    left.set_xlabel("dimension"), middle.set_xlabel("dimension")
    yield "Error at d = 10,000", f"near the bound, {hanson_wright(10_000):.1f}", f"{errors[-1]:.1f}"
    yield "Time at d = 10,000 over time at d = 1,000", "linear", f"{seconds[-1] / seconds[2]:.0f}"
    skewed = skewed_errors(runs=30)
    boxes(right, skewed, "log error")
    claims = ["worst", "second worst", "as the inliers' mean", "a little better than Huber", "−2.2"]
    for (name, runs), claim in zip(skewed.items(), claims, strict=True):
        yield f"Dataset 6, log error: {name}", claim, f"{np.median(runs):.2f}"


GENERATED = (outlier_size, lepski, dimension)
REAL = ()
