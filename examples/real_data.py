"""Plain and robust pipelines on real data, clean and dirty: the table in docs/pipelines.md."""

from statistics import mean

from river import base, datasets, linear_model, preprocessing

from streamrobust.compose import Reweighted
from streamrobust.datasets import Corrupted
from streamrobust.preprocessing import RobustScaler

TASKS = [
    (datasets.TrumpApproval(), linear_model.LinearRegression(intercept_lr=0.1)),
    (datasets.ChickWeights(), linear_model.LinearRegression()),
    (datasets.Phishing(), linear_model.LogisticRegression()),
    (datasets.ImageSegments(), linear_model.SoftmaxRegression()),
]


def score(model, seen, true):
    """Predict each true row, then learn the row that was seen. The first quarter does not count."""
    results = []
    for (seen_x, seen_y), (x, y) in zip(seen, true, strict=True):
        predicted = model.predict_one(x)
        results.append(predicted == y if isinstance(model, base.Classifier) else abs(predicted - y))
        model.learn_one(seen_x, seen_y)
    return mean(results[len(results) // 4 :])


print("| Data and model | Plain, clean | Robust, clean | Plain, dirty | Robust, dirty |")
for clean, model in TASKS:
    measure, wrong = ("accuracy", "flips") if isinstance(model, base.Classifier) else ("MAE", "targets")
    dirty = Corrupted(clean, cells=0.05 / clean.n_features, seed=0, **{wrong: 0.05})
    plain = preprocessing.StandardScaler() | model
    robust = RobustScaler(seed=0) | Reweighted(model, seed=0)
    scores = [score(steps.clone(), seen, clean) for seen in (clean, dirty) for steps in (plain, robust)]
    print(f"| {type(clean).__name__}, `{model}`, {measure} |", *(f"{value:.3g} |" for value in scores))
