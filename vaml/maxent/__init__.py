"""Distributions of returns, by maximum entropy over learned state aggregations."""

from vaml.maxent.density import CellDensity, JointDensity, ReturnDensity
from vaml.maxent.distribution import ReturnDistribution
from vaml.maxent.factorise import Factorisation, factorise
from vaml.maxent.fitting import fit_paper, fit_returns
from vaml.maxent.model import LearnedAggregation, ReturnModel, load_returns
from vaml.maxent.newton import NoFiniteSolution
from vaml.maxent.statistics import Histogram, Legendre, Moments
from vaml.maxent.support import Atoms, Interval
from vaml.maxent.tables import cell_table, state_table

__all__ = [
    "Atoms",
    "CellDensity",
    "Factorisation",
    "Histogram",
    "Interval",
    "JointDensity",
    "LearnedAggregation",
    "Legendre",
    "Moments",
    "NoFiniteSolution",
    "ReturnDensity",
    "ReturnDistribution",
    "ReturnModel",
    "cell_table",
    "factorise",
    "fit_paper",
    "fit_returns",
    "load_returns",
    "state_table",
]
