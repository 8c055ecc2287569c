"""Planners: each learns a value in a `World`, acts on it, and hands its features to the loss."""

from vaml.planners import format_1  # noqa: F401  Registers what format 1 saved.
from vaml.planners.base import Planner
from vaml.planners.fitted_cvar import FittedCVaR
from vaml.planners.fvi import FittedValueIteration
from vaml.planners.linear import ProjectedValueIteration
from vaml.planners.mdp import FiniteMDP
from vaml.planners.mpc import CEM, MPPI
from vaml.planners.random import RandomPolicy
from vaml.planners.sac import ModelSAC
from vaml.planners.tabular import TabularValueIteration
from vaml.planners.tabular_cvar import TabularCVaR

__all__ = [
    "CEM",
    "MPPI",
    "FiniteMDP",
    "FittedCVaR",
    "FittedValueIteration",
    "ModelSAC",
    "Planner",
    "ProjectedValueIteration",
    "RandomPolicy",
    "TabularCVaR",
    "TabularValueIteration",
]
