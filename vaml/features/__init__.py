"""Feature maps φ of the value class, and their expectations under a model."""

from vaml.features.expectation import Expectation, Features, evaluate, expect
from vaml.features.maps import RBF, Aggregation, FeatureMap, Fourier, Grid, Polynomial
from vaml.features.values import History, frozen

__all__ = [
    "RBF",
    "Aggregation",
    "Expectation",
    "FeatureMap",
    "Features",
    "Fourier",
    "Grid",
    "History",
    "Polynomial",
    "evaluate",
    "expect",
    "frozen",
]
