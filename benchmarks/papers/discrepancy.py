"""Chapter 7: MONK."""

import time

import numpy as np

from benchmarks.papers import data
from benchmarks.papers.figures import band, panels
from streamrobust.kernel import RBF, Polynomial, Subsequence, mmd, two_sample_test

METHODS = ("u-statistic", "bcd", "bcd-fast")
KERNELS = {"quadratic": Polynomial(2), "RBF": RBF(1.0)}
SETTINGS = ("Gaussian", "Gaussian with outliers", "Pareto")
# Mean and deviation of the two Gaussians. The thesis drew its own from [0, 1] and does not print them.
P, Q = (0.2, 0.9), (0.7, 0.4)


def gaussian_product(kernel, p, q):
    """Return E k(X, Y) for independent Gaussians."""
    (m, s), (n, t) = p, q
    if kernel == "quadratic":
        return (m**2 + s**2) * (n**2 + t**2) + 2 * m * n + 1
    spread = 1 + s**2 + t**2
    return np.exp(-((m - n) ** 2) / (2 * spread)) / np.sqrt(spread)


def true_mmd(kernel, setting):
    if setting == "Pareto":
        return 0.0
    within = gaussian_product(kernel, P, P) + gaussian_product(kernel, Q, Q)
    return np.sqrt(within - 2 * gaussian_product(kernel, P, Q))


def mmd_errors(kernel, setting, method, n, runs):
    rng, estimates = np.random.default_rng(n), []
    for run in range(runs):
        x, y = data.pareto(rng, 3, (2, n)) if setting == "Pareto" else (rng.normal(*P, n), rng.normal(*Q, n))
        if setting == "Gaussian with outliers":
            x[-5:], y[-5:] = 2000, 4000
        estimates.append(mmd(x, y, kernel=KERNELS[kernel], method=method, n_blocks=11, random_state=run))
    return np.abs(np.array(estimates) - true_mmd(kernel, setting))


def monk():
    sizes = [200, 600, 2000]
    published = {
        ("quadratic", "Gaussian"): "same order for all",
        ("quadratic", "Gaussian with outliers"): "U-statistic ruined, MONK not",
        ("quadratic", "Pareto"): "MONK is more robust",
        ("RBF", "Gaussian"): "same order for all",
        ("RBF", "Gaussian with outliers"): "U-statistic resists, BCD-Fast is comparable",
        ("RBF", "Pareto"): "comparable",
    }
    titles = (f"{setting}, {kernel} kernel" for kernel, setting in published)
    for ((kernel, setting), claim), axes in zip(published.items(), panels(*titles, rows=2), strict=True):
        ours = []
        for method in METHODS:
            errors = [mmd_errors(kernel, setting, method, n, runs=11) for n in sizes]
            band(axes, sizes, errors, method)
            ours.append(f"{method} {np.median(errors[-1]):.2g}")
        axes.set(xlabel="N", ylabel="error")
        axes.set_yscale("symlog", linthresh=0.01)
        axes.set_ylim(bottom=0)
        yield f"Median error at N = 2,000: {setting}, {kernel}", claim, ", ".join(ours)
    axes.figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)


def tabulated(kernel, strings):
    """Return the kernel as a function of positions in `strings`, evaluated once for all runs."""
    matrix = kernel(strings, strings)
    return lambda left, right: matrix[left][:, right]


def dna(folder):
    letters, labels = data.read_task(folder, "splice")
    ei, ie = (["".join(row) for row in letters[labels == name]][:766] for name in ("EI", "IE"))

    rng, pool, sizes = np.random.default_rng(0), 480, [60, 150, 240]
    strings = [*rng.permutation(ei)[:pool], *rng.permutation(ie)[:pool]]
    kernels = [tabulated(Subsequence(length), strings) for length in (2, 3)]
    pairs = {"EI and IE": (0, pool), "EI and EI": (0, 0), "IE and IE": (pool, pool)}

    def margin(offsets, method, n):
        x, y = rng.permutation(pool)[: 2 * n].reshape(2, n) + np.array(offsets)[:, None]
        test = two_sample_test(x, y, kernel=kernels, method=method, n_blocks=5, random_state=rng)
        return test.statistic - test.threshold

    for (pair, offsets), axes in zip(pairs.items(), panels(*pairs), strict=True):
        ours = []
        for method in METHODS:
            margins = np.array([[margin(offsets, method, n) for _ in range(10)] for n in sizes])
            band(axes, sizes, margins, method)
            ours.append(f"{method} {np.sum(margins[-1] > 0)}")
        axes.axhline(0, color="grey", linewidth=0.5)
        axes.set(xlabel="N", ylabel="statistic − threshold")
        claim = "rejects" if pair == "EI and IE" else "does not reject"
        yield f"Rejections in 10 tests at N = 240: {pair}", claim, ", ".join(ours)
    axes.legend()

    for method, published in (("bcd-fast", "32 s"), ("u-statistic", "88 s")):
        started = time.process_time()
        mmd(ei, ie, kernel=Subsequence(3), method=method, n_blocks=15, random_state=0)
        yield f"Time of {method}, N = 766, 15 blocks", published, f"{time.process_time() - started:.1f} s"


GENERATED = (monk,)
REAL = (dna,)
