"""The sources of each episode's rewards."""

from jaxssp.adversaries.adaptive import Adaptive
from jaxssp.adversaries.given import Fixed, Replay
from jaxssp.adversaries.losses import Losses
from jaxssp.adversaries.patterns import Alternating, Bernoulli, Drifting, Switching
from jaxssp.game.adversary import Adversary

__all__ = [
    "Adaptive",
    "Adversary",
    "Alternating",
    "Bernoulli",
    "Drifting",
    "Fixed",
    "Losses",
    "Replay",
    "Switching",
]
