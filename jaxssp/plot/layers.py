"""A policy or an occupancy, as a cell for each state of each layer."""

import matplotlib
import numpy as np
from jaxtyping import ArrayLike, Float, Shaped
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, ListedColormap
from matplotlib.image import AxesImage
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from matplotlib.typing import ColorType

from jaxssp.core.checks import check_shape
from jaxssp.model.mdp import MDP, check_single
from jaxssp.plot import style

MOST_NAMED = 20
MOST_LISTED = 12
MOST_CAPTIONED = (12, 16)
MOST_OUTLINED = 60
PIXELS = 2000
ADDED_COLOUR = "#DDDDDD"


def policy(mdp: MDP, policy: Float[ArrayLike, "L S A"], *, ax: Axes | None = None) -> Axes:
    """Each state's cell is shared out among its actions, in proportion to their probabilities."""
    chances = _probabilities("policy", policy, mdp)
    depth, states, actions = mdp.shape
    real, added = np.any(mdp.available, axis=-1), np.asarray(mdp.added)
    if (bad := real & (np.abs(chances.sum(axis=-1) - 1) > 1e-3)).any():
        k, state = np.argwhere(bad)[0]
        raise ValueError(
            f"the policy at layer {k}, state {state} sums to {chances[k, state].sum():g}, not 1: "
            "jaxssp.policy_of turns an occupancy into a policy"
        )
    slices = int(np.clip(PIXELS // depth, 1, 100))
    middles = (np.arange(slices) + 0.5) / slices
    shown = np.zeros((depth, states, slices), np.int32)
    for below in np.moveaxis(np.cumsum(chances, axis=-1)[..., :-1], -1, 0):
        shown += below[..., None] < middles
    shown[added] = actions
    image = np.ma.array(shown, mask=np.broadcast_to(~real[..., None], shown.shape))

    ax, colours = style.axes_or_new(ax), _action_colours(actions)
    palette = ListedColormap([*colours, ADDED_COLOUR])
    pixels = image.transpose(1, 0, 2).reshape(states, -1)
    _draw_cells(ax, mdp, pixels, cmap=palette, clim=(-0.5, actions + 0.5))
    labels = np.where(added[..., None], "", mdp.action_labels)
    names = _shared_labels(labels.reshape(-1, actions))
    likeliest = np.take_along_axis(labels, chances.argmax(axis=-1)[..., None], axis=-1)[..., 0]
    _name_states(ax, mdp, likeliest if names is None else None)

    listed = range(0, actions, -(-actions // MOST_LISTED))
    entries = [(Patch(color=colours[a]), names[a] if names else f"#{a}") for a in listed]
    entries += [(Patch(color=ADDED_COLOUR), "(added state)")] * bool((added & real).any())
    style.show_legend(ax, entries, "action", beside=True)
    return ax


def occupancy(mdp: MDP, occupancy: Float[ArrayLike, "L S A"], *, ax: Axes | None = None) -> Axes:
    """The probability of visiting each state or, with cycles, its expected visits."""
    visits = _probabilities("occupancy", occupancy, mdp).sum(axis=-1)
    has_visits = mdp.kind in ("discounted", "shortest_path")
    if not has_visits and (bad := visits.sum(axis=-1) > 1 + 1e-2).any():
        k = bad.argmax()
        raise ValueError(
            f"layer {k} of the occupancy sums to {visits[k].sum():g}, not 1: jaxssp.occupancy "
            "turns a policy into an occupancy"
        )
    ax = style.axes_or_new(ax)
    pixels = np.ma.array(visits, mask=~np.any(mdp.available, axis=-1)).T
    image = _draw_cells(
        ax, mdp, pixels, cmap="viridis", clim=(0, max(visits.max(), 1) if has_visits else 1)
    )
    labels = {"layered": "probability of a visit", "continuing": "share of the time"}
    ax.figure.colorbar(image, ax=ax, label=labels.get(mdp.kind, "expected visits"))
    _name_states(ax, mdp, None)
    return ax


def _probabilities(
    name: str, table: Float[ArrayLike, "L S A"], mdp: MDP
) -> Float[np.ndarray, "L S A"]:
    check_single(mdp)
    table = np.asarray(table, float)
    check_shape(name, table.shape, mdp.shape, "L, S, A")
    table = np.where(mdp.available, table, 0.0)
    if (bad := ~(table >= 0)).any():
        k, state, action = np.argwhere(bad)[0]
        raise ValueError(
            f"the {name} at layer {k}, state {state}, action {action} is "
            f"{table[k, state, action]:g}, which is no probability"
        )
    return table


def _action_colours(actions: int) -> list[ColorType]:
    if actions <= len(style.COLOURS):
        return list(style.COLOURS[:actions])
    return list(matplotlib.colormaps["viridis"](np.linspace(0, 1, actions)))


def _draw_cells(
    ax: Axes,
    mdp: MDP,
    pixels: Shaped[np.ndarray, "S columns"],
    cmap: Colormap | str,
    clim: tuple[float, float],
) -> AxesImage:
    depth, states, _ = mdp.shape
    extent = (-0.5, depth - 0.5, states - 0.5, -0.5)
    is_small = max(depth, states) <= MOST_OUTLINED
    # Blend colours, not the numbers of actions, where cells are smaller than pixels.
    image = ax.imshow(
        pixels,
        extent=extent,
        aspect="auto",
        cmap=cmap,
        clim=clim,
        interpolation="nearest" if is_small else "auto",
        interpolation_stage="rgba",
    )
    if is_small:
        ax.vlines(
            np.arange(1, depth) - 0.5, -0.5, states - 0.5, "white", linewidth=min(40 / depth, 4)
        )
        ax.hlines(
            np.arange(1, states) - 0.5, -0.5, depth - 0.5, "white", linewidth=min(30 / states, 4)
        )
    for axis, name in ((ax.xaxis, "layer"), (ax.yaxis, "state")):
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        axis.set_label_text(name)
    ax.xaxis.set_visible(mdp.kind == "layered")
    return image


def _shared_labels(labels: Shaped[np.ndarray, "places N"]) -> list[str] | None:
    """The label of each index, if it has the same one wherever it has any."""
    found = [set(map(str, column)) - {""} for column in labels.T]
    return None if any(len(names) > 1 for names in found) else ["".join(names) for names in found]


def _name_states(ax: Axes, mdp: MDP, actions: Shaped[np.ndarray, "L S"] | None) -> None:
    """On the axis if all layers agree, and else in the cells, with `actions`, if there is room."""
    depth, states, _ = mdp.shape
    labels = mdp.state_labels
    names = _shared_labels(labels)
    if names is not None and mdp.labels is not None:
        ticks = range(0, states, -(-states // MOST_NAMED))
        ax.set_yticks(ticks, [names[i] for i in ticks], **style.AS_TYPED)
    if depth > MOST_CAPTIONED[0] or states > MOST_CAPTIONED[1]:
        return
    if names is None:
        ax.set_yticks([])
    outline = [patheffects.withStroke(linewidth=2.5, foreground="white")]
    look = {"ha": "center", "va": "center", "size": 8, "path_effects": outline} | style.AS_TYPED
    for k, state in np.argwhere(labels != ""):
        words = [str(labels[k, state])] if names is None else []
        words += [f"→ {actions[k, state]}"] if actions is not None and actions[k, state] else []
        if words:
            ax.text(k, state, "\n".join(words), **look)
