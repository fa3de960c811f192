"""The settings that many learners share: a learning rate, and a level of confidence."""

from typing import Protocol, cast

from jaxtyping import Array

from jaxssp.core.checks import check_number
from jaxssp.core.settings import evolve
from jaxssp.core.types import Number


class HasRate(Protocol):
    @property
    def eta(self) -> Number | None: ...
    @property
    def eta_scale(self) -> Number: ...


class HasConfidence(Protocol):
    @property
    def delta(self) -> Number | None: ...
    @property
    def radius_scale(self) -> Number: ...


class Tuned(Protocol):
    """A learner whose settings are all filled in, as `with_defaults` returns it."""

    def __getattr__(self, name: str) -> Array: ...


def check_rate(learner: HasRate, *, positive: bool = False) -> None:
    """Refuse a bad `eta` or `eta_scale`. With `positive`, 0 is bad too."""
    name = type(learner).__name__
    check_number(f"{name}'s eta", learner.eta, positive=positive, optional=True)
    check_number(f"{name}'s eta_scale", learner.eta_scale, positive=positive)


def check_confidence(learner: HasConfidence) -> None:
    """Refuse a bad `delta` or `radius_scale`."""
    name = type(learner).__name__
    check_number(f"{name}'s delta", learner.delta, positive=True, most=1, optional=True)
    check_number(f"{name}'s radius_scale", learner.radius_scale)


def with_rate(learner: object, default: Number) -> Tuned:
    """The learner with `eta` as it is used: its own or else `default`, times `eta_scale`."""
    own = filled_in(learner, eta=default)
    return evolve(own, eta=own.eta_scale * (own.eta + 0 * default), eta_scale=1.0)


def filled_in(learner: object, **defaults: Number) -> Tuned:
    """The learner with these values for those of the settings named that are None."""
    missing = {name: x for name, x in defaults.items() if getattr(learner, name) is None}
    return cast(Tuned, evolve(learner, **missing))
