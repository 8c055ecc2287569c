"""Learning from a log alone: planners that stay near it, and verdicts on any policy."""

from vaml.offline.cautious import Cautious
from vaml.offline.table import CautiousTable

__all__ = ["Cautious", "CautiousTable"]
