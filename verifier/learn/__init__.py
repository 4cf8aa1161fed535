"""Training and repair. Only this package imports torch, and only once one of the two is called."""

from verifier.learn.repairing import Repair, repair
from verifier.learn.training import Training, train

__all__ = ["Repair", "Training", "repair", "train"]
