"""Where an MDP's pairs lead, by label."""

import numpy as np
import pandas as pd

from jaxssp.model.labels import EVERY_LAYER
from jaxssp.model.mdp import MDP


def outcomes_of(mdp: MDP) -> pd.DataFrame | None:
    """A row for each move, or None if the MDP does not keep where its last layer leads.

    The columns are the indices `k`, `s` and `a`, with `k` EVERY_LAYER if the layers are alike, the
    label `next_state`, whether the move `ends` the episode, and its `probability`. That is negative
    if the transitions have been replaced since they were read.
    """
    if mdp.labels is not None and np.any(mdp.labels.chances):
        chances = np.asarray(mdp.labels.chances, float)
        k, s, a, following, ends = np.asarray(mdp.labels.moves)[chances != 0].T
        names, chances = mdp.labels.names_at(following), chances[chances != 0]
    elif len(mdp.probabilities) == 1 < mdp.shape[0] or mdp.kind != "layered":
        rows = np.asarray(mdp.probabilities[0], float)
        s, a, slot = np.nonzero(rows * ~np.asarray(mdp.added)[0, :, None, None])
        following = slot if mdp.successors is None else np.asarray(mdp.successors)[0, s, a, slot]
        k, names, chances = EVERY_LAYER, mdp.state_labels[0, following], rows[s, a, slot]
        ends = 0 if mdp.goal is None else np.asarray(mdp.goal)[following]
    else:
        return None
    table = {"k": k, "s": s, "a": a, "next_state": names, "ends": ends == 1, "probability": chances}
    return pd.DataFrame(table)
