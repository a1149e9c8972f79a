"""From a classifier's scores to its labels and probabilities."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if


class Decisions(ClassifierMixin):
    """A subclass defines `decision_function`: one column a class, or the margin if there are two."""

    classes_: NDArray
    decision_function: Any

    def _class_scores(self, X: ArrayLike) -> NDArray[np.float64]:
        scores = self.decision_function(X)
        return scores if scores.ndim == 2 else np.column_stack([np.zeros_like(scores), scores])

    def predict(self, X: ArrayLike) -> NDArray:
        """Return the label with the highest score."""
        best = self._class_scores(X).argmax(axis=1)
        return self.classes_[best]

    @available_if(lambda self: getattr(self, "loss", "logistic") == "logistic")
    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return a column for each of `classes_`. Small blocks make these too sure of themselves."""
        return softmax(self._class_scores(X), axis=1)
