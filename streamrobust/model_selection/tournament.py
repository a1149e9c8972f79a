"""Every candidate learns every event, and meets the leader in matches on their latest losses."""

from collections.abc import Iterable
from typing import Any, ClassVar, Self

from river import base

from streamrobust.saving.envelope import Saved

from ..core.fields import Event
from ..core.risk import Losses, error_on, probability_on
from ..core.schedule import Schedule
from ..core.values import as_number, check_contamination, check_count, is_missing
from .matches import ROUNDS_PER_WINDOW, Matches, play

MOST_MODELS = 1000


class _Tournament(Saved, base.Estimator):
    _kind: ClassVar[type]

    def __init__(self, models: Iterable[Any], *, contamination: float = 0.1, window: int = 2000) -> None:
        self.models = list(models)
        check_count("the number of models", len(self.models), 1, MOST_MODELS)
        for model in self.models:
            if not isinstance(model, self._kind):
                raise TypeError(
                    f"each model must be a river {self._kind.__name__.lower()}, not {model!r:.80}"
                )
        if len(set(map(id, self.models))) < len(self.models):
            raise ValueError("one model is listed twice, and would learn each event twice")
        check_contamination(contamination)
        self.contamination = contamination
        self.window = window
        self._classifier = self._kind is base.Classifier
        losses = Losses(window=window, candidates=len(self.models), by_class=self._classifier)
        self._state = Matches(
            losses=losses,
            schedule=Schedule(growth=1 / ROUNDS_PER_WINDOW, longest=window // ROUNDS_PER_WINDOW),
            classes=len(losses.ends),
            candidates=len(self.models),
            window=window,
            classifier=self._classifier,
            contamination=contamination,
        )

    @property
    def best_model(self) -> Any:
        """The model that now gives the predictions. It is the first until another beats it."""
        return self.models[self._state.leader]

    def learn_one(self, x: Event, y: Any) -> None:
        """Judge every model on an event, then teach it to them all. A missing target teaches nothing."""
        state, y = self._state, y if self._classifier else as_number(y, "y")
        if is_missing(y):
            return
        judge = probability_on if self._classifier else error_on
        state.latest[:] = [judge(model, x, y) for model in self.models]
        for model in self.models:
            model.learn_one(x, y)
        play(state, state.losses.group(y))

    def predict_one(self, x: Event, **kwargs: Any) -> Any:
        return self.best_model.predict_one(x, **kwargs)

    def clone(self, new_params: dict[str, Any] | None = None, include_attributes: bool = False) -> Self:
        """river would copy a list of models with all that they have learned."""
        fresh = {} if include_attributes else {"models": [model.clone() for model in self.models]}
        return super().clone(fresh | (new_params or {}), include_attributes)


class TournamentRegressor(_Tournament, base.Regressor):
    """Train several regressors, and predict with the one whose squared error is least on the good events.

    A mean loss picks the model that happened to do best on the outliers. Here errors are capped, at about
    3 deviations of the leader's, and a model takes the lead when its paired differences are in its favour.

    Parameters
    ----------
    models
        River regressors, or pipelines that end in one.
    contamination
        The largest share of outliers to resist. A model's own failures, if rarer, are capped too.
    window
        How many of the latest events count.

    Examples
    --------
    >>> from river import dummy, stats
    >>> model = TournamentRegressor([dummy.StatisticRegressor(s) for s in (stats.Mean(), stats.Quantile())])
    >>> for celsius in [19, 20, 21, 20, 19, 21, 20, 19, 21, -9999] * 20:
    ...     model.learn_one({}, celsius)
    >>> model.models.index(model.best_model)
    1
    """

    _kind = base.Regressor

    @classmethod
    def _unit_test_params(cls) -> Any:
        from river import dummy, stats

        yield {"models": [dummy.StatisticRegressor(stats.Mean()), dummy.StatisticRegressor(stats.Max())]}


class TournamentClassifier(_Tournament, base.Classifier):
    """Train several classifiers, and predict with the one whose log loss is least on the good events.

    Each model's loss allows for labels drawn at random, at the rate that suits it best. Paired differences
    from the leader are averaged within each class, so a model cannot win by ignoring a rare one.

    Parameters
    ----------
    models
        River classifiers that give probabilities, or pipelines that end in one.
    contamination
        The largest share of wrong labels to resist.
    window
        How many of the latest events count. It should hold ten or more of the rarest class.

    Examples
    --------
    >>> from river import datasets, dummy
    >>> from river.linear_model import LogisticRegression
    >>> model = TournamentClassifier([dummy.PriorClassifier(), LogisticRegression()])
    >>> for x, y in datasets.Phishing():
    ...     model.learn_one(x, y)
    >>> print(model.best_model)
    LogisticRegression
    """

    _kind = base.Classifier

    @property
    def _multiclass(self) -> bool:
        return all(model._multiclass for model in self.models)

    @classmethod
    def _unit_test_params(cls) -> Any:
        from river import dummy, naive_bayes

        yield {"models": [dummy.PriorClassifier(), naive_bayes.GaussianNB()]}

    def predict_proba_one(self, x: Event, **kwargs: Any) -> Any:
        return self.best_model.predict_proba_one(x, **kwargs)
