"""The papers' algorithms on whole arrays, as scikit-learn estimators."""

try:
    import sklearn  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'streamrobust.batch needs scikit-learn: run pip install ".[batch]"', name="sklearn"
    ) from error

from .kernel_logistic import MOMKernelClassifier
from .means import DeviationBound, HuberOfMeans, MedianOfMeans, MEstimator
from .mom import MOMClassifier, MOMRegressor
from .network import MOMMLPClassifier, MOMMLPRegressor
from .reweighting import ReweightedClassifier, ReweightedKMeans, ReweightedRegressor
from .risk import RobustRiskClassifier, RobustRiskRegressor, robust_risk
from .validation import best_median, median_cross_val_score

__all__ = [
    "DeviationBound",
    "HuberOfMeans",
    "MEstimator",
    "MOMClassifier",
    "MOMKernelClassifier",
    "MOMMLPClassifier",
    "MOMMLPRegressor",
    "MOMRegressor",
    "MedianOfMeans",
    "ReweightedClassifier",
    "ReweightedKMeans",
    "ReweightedRegressor",
    "RobustRiskClassifier",
    "RobustRiskRegressor",
    "best_median",
    "median_cross_val_score",
    "robust_risk",
]
