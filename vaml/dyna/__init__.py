"""A learned model for agents that have none: Dyna (Sutton, 1991) with MBPO's short rollouts."""

from vaml.dyna.replay import Batch, ModelReplay

__all__ = ["Batch", "ModelReplay"]
