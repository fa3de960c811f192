"""The names of an MDP's states and actions.

They are held as arrays, so they pass through `jit`, `vmap` and indexing with the MDP that they
belong to. As compiled-in text they would either force a compilation or be taken from another call.
"""

import json
import unicodedata
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int, Shaped, UInt8

END, WAIT = "(end)", "(wait)"
EVERY_LAYER = -1


class Labels(NamedTuple):
    # A JSON list of names, into which the others point.
    text: UInt8[np.ndarray, "*stack N"]
    states: Int[np.ndarray, "*stack L S"]
    actions: Int[np.ndarray, "*stack L S A"]
    # A reader's moves, since the transitions merge terminal states and drop the last layer's. Each
    # is a layer or EVERY_LAYER, a state, an action, the next state's name, and 1 if it is the end.
    moves: Int[np.ndarray, "*stack M 5"]
    # Their probabilities: 0 in padding, and negative once the transitions have been replaced.
    chances: Float[np.ndarray, "*stack M"]

    @classmethod
    def of(
        cls,
        shape: tuple[int, int, int],
        state_names: Sequence[str],
        action_names: Sequence[str],
        states: Int[np.ndarray, "#L S"],
        actions: Int[np.ndarray, "#L #S A"],
    ) -> Self:
        """`states` and `actions` point into the names. -1 is an added end state or its action."""
        names = [END, *state_names, WAIT, *action_names]
        return cls(
            _as_text(names),
            np.broadcast_to((1 + states).astype(np.int32), shape[:2]),
            np.broadcast_to((2 + len(state_names) + actions).astype(np.int32), shape),
            np.zeros((0, 5), np.int32),
            np.zeros(0),
        )

    @classmethod
    def numbered(cls, shape: tuple[int, int, int]) -> Self:
        states, actions = np.arange(shape[1]), np.arange(shape[2])
        return cls.of(shape, as_labels(states), as_labels(actions), states, actions)

    def names_at(self, places: Int[np.ndarray, "*shape"]) -> Shaped[np.ndarray, "*shape"]:
        names = json.loads(np.asarray(self.text).tobytes())
        return np.array(names, object)[np.asarray(places)]

    def padded_to(self, length: int, moves: int, xp: ModuleType) -> Self:
        more = (0, moves - len(self.moves))
        return self._replace(
            text=xp.pad(self.text, (0, length - len(self.text)), constant_values=ord(" ")),
            moves=xp.pad(self.moves, (more, (0, 0))),
            chances=xp.pad(self.chances, more),
        )

    def outdated(self) -> Self:
        """For the same MDP with other probabilities."""
        return self._replace(chances=-abs(self.chances))

    def with_moves_of(self, old: "Labels") -> Self:
        """With the moves of the same MDP's `old` labels. Terminal states keep their names."""
        if not len(old.moves):
            return self
        old_states, moves = np.asarray(old.states), np.array(old.moves)
        renamed = dict(
            zip(old.names_at(old_states).flat, self.names_at(self.states).flat, strict=True)
        )
        places, moves[:, 3] = np.unique(moves[:, 3], return_inverse=True)
        names = json.loads(self.text.tobytes())
        moves[:, 3] += len(names)
        names += [renamed.get(name, name) for name in old.names_at(places)]
        return self._replace(text=_as_text(names), moves=moves, chances=old.chances)


def _as_text(names: list[str]) -> UInt8[np.ndarray, " N"]:
    return np.frombuffer(json.dumps(names).encode(), np.uint8)


def as_label(value: object) -> str:
    """Text without the spaces around it, and with one spelling of each accent."""
    # pandas turns the label 7 into 7.0 in a column that has any float.
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    return unicodedata.normalize("NFC", str(value).strip())


def as_labels(values: Iterable[object]) -> list[str]:
    return [as_label(value) for value in values]
