"""From scores to alarms, at a chosen rate."""

import math
from collections.abc import Iterator
from typing import Any

from river import base

from streamrobust.saving.envelope import Saved

from ..core.values import check_range
from .rescaler import Rescaler, rescale_one
from .robust import RobustDetector


class AlarmFilter(Saved, base.AnomalyFilter):
    """Raises an alarm on a chosen share of the normal events.

    In a river pipeline, the steps after it do not learn from the events that raise an alarm.

    Parameters
    ----------
    detector
        An anomaly detector, or a pipeline that ends in one. If it is not one of streamrobust's, the
        filter calibrates its scores, so that `score_one` is always −log10 of a chance.
    rate
        The share of normal events that may raise an alarm.
    protect_anomaly_detector
        Whether to keep alarming events from the detector too. streamrobust's detectors need no protection,
        and can accept a lasting change only if they see it.

    Examples
    --------
    >>> import random
    >>> from streamrobust import anomaly
    >>> noise = random.Random(0).gauss
    >>> alarm = anomaly.AlarmFilter(anomaly.RobustDetector(seed=0), rate=0.001)
    >>> for _ in range(1000):
    ...     alarm.learn_one({"volts": noise(230, 2)})
    >>> [alarm.classify(alarm.score_one({"volts": volts})) for volts in (233, 245)]
    [False, True]
    """

    _settable = ("detector", "rate", "protect_anomaly_detector")

    def __init__(self, detector: Any, rate: float = 0.001, *, protect_anomaly_detector: bool = False) -> None:
        check_range("rate", rate, 0, 1, ends="()")
        if not hasattr(detector, "score_one"):
            raise TypeError(f"detector must be an anomaly detector, not {type(detector).__name__}")
        super().__init__(detector, protect_anomaly_detector)
        self.rate = rate
        last = getattr(detector, "_last_step", detector)
        calibrated = isinstance(last, Saved)
        self._state = None if calibrated else Rescaler(contamination=0.1)

    @property
    def detector(self) -> Any:
        """The detector that gives the scores."""
        return self.anomaly_detector

    @property
    def threshold(self) -> float:
        """The lowest score that raises an alarm."""
        return -math.log10(self.rate)

    def classify(self, score: float) -> bool:
        """Say whether a result of `score_one` raises an alarm."""
        return score >= self.threshold

    def score_one(self, *args: Any, **kwargs: Any) -> float:
        """Return −log10 of the chance that a normal event is as extreme. The arguments are the detector's."""
        score = self.detector.score_one(*args, **kwargs)
        return score if self._state is None else rescale_one(self._state, float(score), False)

    def learn_one(self, x: Any, y: Any = None, **kwargs: Any) -> None:
        """Learn an event, with its target if the detector takes one. Other arguments go to the detector."""
        event, detector = (x, y) if self._supervised else (x,), self.detector
        if self._state is not None or self.protect_anomaly_detector:
            timing = {name: value for name, value in kwargs.items() if name != "w"}
            score = detector.score_one(*event, **timing)
            if self._state is not None:
                started = bool(self._state.seen or score)  # many detectors answer 0 while they warm up
                score = rescale_one(self._state, float(score), started)
            if self.protect_anomaly_detector and self.classify(score):
                return
        detector.learn_one(*event, **kwargs)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"detector": RobustDetector(seed=0)}
