"""Distributions of returns, by maximum entropy over learned state aggregations."""

from vaml.maxent.density.modules import CellDensity, ReturnDensity
from vaml.maxent.density.newton import NoFiniteSolution
from vaml.maxent.density.statistics import Histogram, Legendre, Moments
from vaml.maxent.density.support import Atoms, Interval
from vaml.maxent.distribution import ReturnDistribution
from vaml.maxent.estimate.fitting import fit_paper, fit_returns
from vaml.maxent.model import LearnedAggregation, ReturnModel, load_returns
from vaml.maxent.paper.factorise import Factorisation, factorise
from vaml.maxent.paper.joint import JointDensity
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
