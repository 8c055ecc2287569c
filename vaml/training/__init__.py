"""Lightning modules that fit worlds, and the collect, fit, plan loop."""

from vaml.training.learner import WorldLearner
from vaml.training.loop import Loop
from vaml.training.return_learner import ReturnLearner, train_density
from vaml.training.run import train

__all__ = ["Loop", "ReturnLearner", "WorldLearner", "train", "train_density"]
