"""Transition models, and the `World` that joins one with reward and continuation."""

from vaml.models.base import Dynamics, Model
from vaml.models.convolutional import ConvEncoder
from vaml.models.counts import Counts
from vaml.models.encoders import Encoder, MLPEncoder
from vaml.models.exponential import BasisDensity, FiniteExponential, exponential
from vaml.models.gaussian import Gaussian
from vaml.models.heads import Heads, Outcome
from vaml.models.memory import Memory
from vaml.models.shifted import Shifted
from vaml.models.world import World, load_world

__all__ = [
    "BasisDensity",
    "ConvEncoder",
    "Counts",
    "Dynamics",
    "Encoder",
    "FiniteExponential",
    "Gaussian",
    "Heads",
    "MLPEncoder",
    "Memory",
    "Model",
    "Outcome",
    "Shifted",
    "World",
    "exponential",
    "load_world",
]
