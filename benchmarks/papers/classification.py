"""Chapter 5, and the classification experiments of chapters 2 and 6."""

import time

import numpy as np
from scipy import stats
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Perceptron, SGDClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score, train_test_split
from sklearn.preprocessing import RobustScaler
from sklearn.svm import SVC

from benchmarks.papers import data
from benchmarks.papers.figures import band, boxes, panels
from streamrobust.batch import MOMClassifier, MOMKernelClassifier, ReweightedClassifier, RobustRiskClassifier
from streamrobust.kernel import RBF, Polynomial


def pooled(kind, n_blocks, **options):
    """Build a classifier whose blocks mix the classes, as the thesis's do."""
    return kind(n_blocks=n_blocks, per_class=False, **options)


def accuracies(model, draw, test, runs):
    """Fit on `runs` samples from draw(rng), and score each fit on the test set."""
    fits = (
        clone(model).set_params(random_state=run).fit(*draw(np.random.default_rng(run)))
        for run in range(runs)
    )
    return np.array([fit.score(*test) for fit in fits])


def toy_accuracies(model, runs):
    test = data.blobs(np.random.default_rng(1001), 20_000)
    return accuracies(model, lambda rng: data.blobs(rng, 600, outliers=30), test, runs)


def toy_models():
    return {
        "perceptron": Perceptron(),
        "logistic regression": LogisticRegression(),
        "MOM perceptron": pooled(MOMClassifier, 120, loss="perceptron"),
        "MOM logistic": pooled(MOMClassifier, 120),
        "MOM kernel logistic": pooled(MOMKernelClassifier, 120, kernel=Polynomial(1)),
        "MOM fast kernel logistic": MOMKernelClassifier(
            n_blocks=120, kernel=Polynomial(1), ridge=0.1, fast=True
        ),
        "Algorithm 3, logistic": pooled(RobustRiskClassifier, 120),
    }


def toy():
    runs = {name: toy_accuracies(model, runs=30) for name, model in toy_models().items()}
    boxes(panels("600 points and 30 outliers at (24, 8)")[0], runs, "accuracy on clean data")
    for name, scores in runs.items():
        claim = "fails" if name in ("perceptron", "logistic regression") else "resists"
        yield f"Median accuracy: {name}", claim, f"{np.median(scores):.3f}"
    yield "Best possible accuracy", "", f"{stats.norm.cdf(np.sqrt(2 / 1.4)):.3f}"


def blocks():
    counts = [1, 10, 20, 30, 35, 40, 45, 50, 55, 60, 70, 90, 120, 200]
    runs = np.array([toy_accuracies(pooled(MOMClassifier, k, max_iter=500), runs=20) for k in counts])
    (axes,) = panels("MOM logistic regression, 30 outliers")
    band(axes, counts, runs, None)
    axes.set(xlabel="blocks K", ylabel="accuracy")
    mean = runs.mean(axis=1)
    first = counts[np.argmax(mean > mean[-2] - 0.01)]
    yield "First K within a point of the accuracy at K = 120", "about 60", str(first)
    ours = ", ".join(f"{mean[counts.index(k)]:.3f}" for k in (10, 30, 60, 200))
    yield "Mean accuracy at K = 10, 30, 60, 200", "a step, then flat", ours


def toy_depth():
    """Return the depth of the 600 inliers and then of the 30 outliers."""
    sample = data.blobs(np.random.default_rng(0), 600, outliers=30)
    return pooled(MOMClassifier, 120, max_iter=2000, random_state=0).fit(*sample).depth_


def depth():
    counts = toy_depth() * 2000
    order = np.argsort(counts, kind="stable")
    (axes,) = panels("Outliers in red")
    axes.scatter(np.arange(630), counts[order], c=np.where(order >= 600, "tab:red", "tab:blue"), s=4)
    axes.set(xlabel="points, by depth", ylabel="times in the median block")
    yield "Most visits to an outlier", "the fewest of all", f"{counts[600:].max():.0f}"
    yield "Inliers with as few, of 600", "", str(np.sum(counts[:600] <= counts[600:].max()))
    yield "Median visits to an inlier", "", f"{np.median(counts[:600]):.0f}"


def speed():
    train, test = (data.blobs(np.random.default_rng(seed), 20_000) for seed in (0, 1))
    models = {
        "MOM perceptron": (pooled(MOMClassifier, 120, loss="perceptron", max_iter=100), "1.06 s"),
        "MOM logistic": (pooled(MOMClassifier, 120, max_iter=100), "1.05 s"),
        "MOM logistic, default settings": (MOMClassifier(), ""),
        "MOM kernel logistic": (pooled(MOMKernelClassifier, 120, max_iter=50), "13.6 s"),
        "MOM fast kernel logistic": (MOMKernelClassifier(n_blocks=120, fast=True), "1.2 s"),
        "random forest, 10 trees": (RandomForestClassifier(10), "0.21 s"),
        "random forest, default 100 trees": (RandomForestClassifier(), ""),
        "SVM": (SVC(), "9.0 s"),
    }
    for name, (model, published) in models.items():
        model.set_params(random_state=0).fit(train[0][:500], train[1][:500])  # compiles
        started = time.process_time()
        accuracy = model.fit(*train).score(*test)
        yield (
            f"Fit and predict: {name}",
            published,
            f"{time.process_time() - started:.2f} s, accuracy {accuracy:.3f}",
        )


def moon_error(normal, offset, noise=0.3):
    """Return the exact error rate of a half-plane on the moons: a Gaussian tail, averaged along each arc."""
    angle = (np.arange(2000) + 0.5) * np.pi / 2000
    arc = np.column_stack([np.cos(angle), np.sin(angle)])
    margins = np.concatenate([-(arc @ normal + offset), ((1, 0.5) - arc) @ normal + offset])
    return stats.norm.cdf(-margins / (noise * np.linalg.norm(normal))).mean()


def blob_error(normal, offset):
    margins = np.array([offset - normal.sum(), -offset - normal.sum()])
    return stats.norm.cdf(-margins / (1.4 * np.linalg.norm(normal))).mean()


RATE_SETS = {
    "two moons": (lambda rng, n: data.moons(rng, n, 0.3), moon_error),
    "two Gaussians": (lambda rng, n: data.blobs(rng, n, variance=1.4**2), blob_error),
}


def excess_risks(name, sizes, runs):
    """Return the mean distance of the error rate from that of logistic regression on endless data."""
    draw, error = RATE_SETS[name]
    rng = np.random.default_rng(0)

    def risk(model, n):
        model.fit(*draw(rng, n))
        return error(model.coef_[0], model.intercept_[0])

    limit = risk(LogisticRegression(C=1e6, tol=1e-8), 1_000_000)
    model = pooled(MOMClassifier, 10, max_iter=100, ridge=0.0, random_state=0)
    return np.array([np.mean([abs(risk(model, n) - limit) for _ in range(runs)]) for n in sizes])


def rates():
    sizes = [100, 300, 1000, 3000, 10_000, 30_000]
    for name, published, axes in zip(RATE_SETS, ("−0.51", "−1.1"), panels(*RATE_SETS), strict=True):
        excess = excess_risks(name, sizes, runs=25)
        slope, level = np.polyfit(np.log(sizes), np.log(excess), 1)
        late = np.polyfit(np.log(sizes[2:]), np.log(excess[2:]), 1)[0]
        axes.loglog(sizes, excess, "o", sizes, np.exp(level) * np.power(sizes, slope))
        axes.set(xlabel="n", ylabel="excess risk")
        yield f"Slope, {name}", published, f"{slope:.2f}, and {late:.2f} from n = 1,000"


def moon_accuracies(model, n, share, runs):
    test = data.moons(np.random.default_rng(1000), 2000, 0.1)
    return accuracies(model, lambda rng: data.moons(rng, n, 0.2, int(share * n)), test, runs)


def moons():
    cases = [(n, share) for n in (100, 1000) for share in (0, 0.1)]
    titles = (f"N = {n}, {share:.0%} outliers" for n, share in cases)
    for (n, share), axes in zip(cases, panels(*titles, rows=2), strict=True):
        counts, ours = [3, *(n * tenths // 10 for tenths in (1, 2, 3, 5, 7))], []
        for name, kind in (("Algorithm 3", RobustRiskClassifier), ("Algorithm 4", MOMClassifier)):
            runs = [moon_accuracies(pooled(kind, k, max_iter=200), n, share, runs=20) for k in counts]
            band(axes, counts, runs, name)
            ours.append(f"{name} {np.median(runs[3]):.3f} and {np.median(runs[-1]):.3f}")
        plain = np.median(moon_accuracies(LogisticRegression(C=1000), n, share, runs=20))
        axes.axhline(plain, color="tab:red", linestyle=":", label="logistic regression")
        axes.set(xlabel="blocks k", ylabel="accuracy")
        claim = "both beat logistic, 3 a little ahead" if share else "3 stays near logistic, 4 falls"
        quantity = f"Accuracy at k = 0.3 N and 0.7 N: N = {n}, {share:.0%} outliers"
        yield quantity, claim, f"{', '.join(ours)}, logistic {plain:.3f}"
    axes.legend()


def htru2(folder):
    X, y = data.read_task(folder, "htru2")
    X = RobustScaler().fit_transform(X)
    models = {
        "logistic regression": LogisticRegression(max_iter=1000),
        "MOM perceptron, K = 10": pooled(MOMClassifier, 10, loss="perceptron", max_iter=300),
        "MOM logistic, K = 10": pooled(MOMClassifier, 10, max_iter=300),
        "MOM logistic, K = 100": pooled(MOMClassifier, 100, max_iter=300),
        "MOM logistic, K = 1000": pooled(MOMClassifier, 1000, max_iter=300),
        "MOM logistic, K = 5000": pooled(MOMClassifier, 5000, max_iter=300),
        "MOM logistic, default settings": MOMClassifier(),
        "Algorithm 3, default settings": RobustRiskClassifier(),
        "MOM kernel logistic, K = 100": pooled(
            MOMKernelClassifier, 100, kernel=RBF(20), ridge=1e-4, max_iter=30
        ),
        "MOM fast kernel logistic, K = 30": MOMKernelClassifier(
            n_blocks=30, kernel=RBF(20), ridge=1e-4, fast=True
        ),
    }
    runs = {name: [] for name in models}
    for run in range(5):
        X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=run)
        for name, model in models.items():
            runs[name].append(model.set_params(random_state=run).fit(X_train, y_train).score(X_test, y_test))
    boxes(panels("HTRU2")[0], runs, "accuracy")
    claims = {"MOM logistic, K = 10": "the best K", "MOM logistic, K = 1000": "falls as K grows"}
    for name, scores in runs.items():
        yield f"Median accuracy: {name}", claims.get(name, ""), f"{np.median(scores):.4f}"


def diabetes(folder):
    X, y = data.read_task(folder, "pima")
    X = RobustScaler().fit_transform(X)
    runs = {"SGDClassifier": [], "with Huber weights": [], "with MOM weights": [], "MOM descent": []}
    for run in range(10):
        plain, folds = SGDClassifier(random_state=run), StratifiedKFold(10, shuffle=True, random_state=run)
        reweighted = (
            ReweightedClassifier(plain, weighting=weighting, max_iter=5, random_state=run)
            for weighting in ("huber", "mom")
        )
        models = (plain, *reweighted, MOMClassifier(loss="hinge", random_state=run))
        for scores, model in zip(runs.values(), models, strict=True):
            scores.append(cross_val_score(model, X, y, cv=folds, scoring="roc_auc").mean())
    boxes(panels("Pima diabetes, hinge loss")[0], runs, "AUC over 10 folds")
    claims = ("lower, more variable", "higher, less variable", "", "")
    for (name, scores), claim in zip(runs.items(), claims, strict=True):
        yield f"AUC: {name}", claim, f"{np.mean(scores):.3f} ± {np.std(scores):.3f}"


GENERATED = (toy, blocks, depth, speed, rates, moons)
REAL = (htru2, diabetes)
