"""Kernels, and the robust methods built on them."""

from .classifier import KernelClassifier
from .discrepancy import TwoSampleResult, mmd, two_sample_test
from .embedding import Embedding, mean_embedding
from .functions import RBF, Polynomial
from .subsequence import Subsequence

__all__ = [
    "RBF",
    "Embedding",
    "KernelClassifier",
    "Polynomial",
    "Subsequence",
    "TwoSampleResult",
    "mean_embedding",
    "mmd",
    "two_sample_test",
]
