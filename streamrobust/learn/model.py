"""What `learn` saves and `predict` opens."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from pathlib import Path
from typing import Any

from streamrobust.core.parameters import parameters
from streamrobust.ensemble.base import BoostedLearner
from streamrobust.linear_model.base import CompiledClassifier, CompiledRegressor
from streamrobust.pipeline.read.cells import listing
from streamrobust.saving.envelope import Saved, load
from streamrobust.saving.structs import restore_struct

from .intervals import Sample
from .predictions import KeyEstimator
from .tasks import class_name

KINDS = (CompiledRegressor, CompiledClassifier)
KEPT_SETTINGS = ("target", "key", "time_format", "time_zone")


@parameters
class KeyedModel(Saved):
    """An estimator for each key, with the way from a table's columns to its fields.

    Save it with `streamrobust.save`, and open it with `streamrobust.load`.

    Parameters
    ----------
    models
        Regressors or classifiers, by key. Without a `key` there is one, named "".
    numbers
        The columns that are fields as they stand.
    categories
        For each column of text, the values that have a flag, named `column=value`. Boosted models take the
        texts themselves, and need no values.
    nominal
        Those of them in which a number is a name too, such as a postcode.
    target, key
        The names of those columns.
    missing
        Further values that stand for a missing one.
    time, time_format, time_zone
        The columns that give the calendar fields, and how they are read.
    samples
        For each key with a regressor, some of the events that it has learned. They size its intervals.
    """

    _by_key = "models"
    models: Mapping[str, Any] = field(kw_only=False)
    numbers: Sequence[str]
    categories: Mapping[str, Sequence[str]] = field(default_factory=dict)
    nominal: Sequence[str] = ()
    target: str | None = None
    key: str | None = None
    missing: Sequence[str] = ()
    time: Sequence[str] = ()
    time_format: str | None = None
    time_zone: str | None = None
    samples: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    _settable = ("models", "numbers", "categories", "nominal", "missing", "time", "samples", *KEPT_SETTINGS)

    def __post_init__(self) -> None:
        self.models, self.samples = dict(self.models), dict(self.samples or {})
        if not any(
            self.models and all(isinstance(it, kind) for it in self.models.values()) for kind in KINDS
        ):
            raise ValueError("the models must be all regressors or all classifiers")
        self.categories = {name: list(values) for name, values in dict(self.categories or {}).items()}
        for name in ("numbers", "nominal", "missing", "time"):
            setattr(self, name, list(getattr(self, name)))

    @property
    def _first(self) -> Any:
        return next(iter(self.models.values()))

    def _estimators(self) -> dict[str, KeyEstimator]:
        """Return each key's model as the stage that predicts keeps it."""
        samples = {key: restore_struct(Sample, self.samples.get(key, {})) for key in self.models}
        return {key: KeyEstimator(one, taught=True, sample=samples[key]) for key, one in self.models.items()}

    def _classes(self) -> list[str]:
        labels = (label for one in self.models.values() for label in getattr(one, "classes", ()))
        return list(dict.fromkeys(map(class_name, labels)))

    def _flags(self) -> dict[str, Any]:
        """Return the parameters of the `Learner` that would have trained these models."""
        names = ("estimate", "horizon") if self.task == "regression" else ("denoise",)
        flags = {name: getattr(self._first, name) for name in names}
        flags |= {name: getattr(self, name) for name in ("task", *KEPT_SETTINGS)}
        flags |= {"learner": "boosted" if self.is_boosted else "linear", "time": ",".join(self.time) or None}
        return flags | {"categories": ",".join(self.nominal) or None}

    @property
    def is_boosted(self) -> bool:
        return isinstance(self._first, BoostedLearner)

    @property
    def task(self) -> str:
        """Either "regression" or "classification"."""
        return "regression" if isinstance(self._first, CompiledRegressor) else "classification"


def as_keyed(model: Any) -> KeyedModel:
    """Take a `KeyedModel`, one estimator whose fields are named like columns, or the path of either."""
    model = load(model) if isinstance(model, str | Path) else model
    if isinstance(model, KeyedModel):
        return model
    if not isinstance(model, KINDS):
        raise ValueError(f"the model is a {type(model).__name__}, and not a regressor or a classifier")
    names = model._state.fields.names
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError("the model's fields must have names, as columns do")
    if isinstance(model, BoostedLearner):  # which takes numbers and texts alike
        return KeyedModel({"": model}, numbers=[], categories=dict.fromkeys(names, ()))
    return KeyedModel({"": model}, numbers=names)


def merged(parts: Sequence[KeyedModel]) -> KeyedModel:
    """Pool the models of a topic's partitions, which must have no key in common."""
    if not parts:
        raise ValueError("nothing has been learned")
    models = {key: model for part in parts for key, model in part.models.items()}
    if len(models) < sum(len(part.models) for part in parts):
        raise ValueError("several partitions have a model for the same key")
    categories: dict[str, list[str]] = {}
    for name, values in (item for part in parts for item in part.categories.items()):
        categories[name] = list(dict.fromkeys([*categories.get(name, ()), *values]))
    numbers = list(dict.fromkeys(name for part in parts for name in part.numbers))
    samples = {key: sample for part in parts for key, sample in part.samples.items()}
    return replace(parts[0], models=models, numbers=numbers, categories=categories, samples=samples)


def coefficients(model: Any) -> dict[str, dict[str, float]]:
    """Return a linear model's intercept and weights: under "" for one set, or else under each class.

    A boosted model has the shares of its `importances` instead.
    """
    if isinstance(model, BoostedLearner):
        return {"": {str(name): share for name, share in model.importances.items()}}
    weights, intercept = model.weights, model.intercept
    if not isinstance(intercept, Mapping):
        weights, intercept = {"": weights}, {"": intercept}
    return {
        str(label): {"(intercept)": intercept[label]}
        | {str(name): weights[label][name] for name in sorted(weights[label], key=str)}
        for label in sorted(intercept, key=str)
    }


def describe_coefficients(key: str, model: Any) -> list[str]:
    """Return a line for each set of coefficients. Of the flags, those with the largest come first."""
    title = "Importances" if isinstance(model, BoostedLearner) else "Coefficients"
    return [
        f"{title}{f' of {key}' * bool(key)}{f' for {label}' * bool(label)}: "
        + listing(
            [f"{name} {float(f'{weight:.4g}'):g}" for name, weight in sorted(terms.items(), key=_flag_rank)]
        )
        for label, terms in coefficients(model).items()
    ]


def _flag_rank(term: tuple[str, float]) -> float:
    return -abs(term[1]) if "=" in term[0] else -math.inf
