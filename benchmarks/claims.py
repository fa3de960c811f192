"""The sources' claims about regret, measured. docs/claims.md discusses the results.

    python benchmarks/claims.py [CLAIM ...] [--quick] [--out DIR]

Each claim prints a table. With --out, the table and a plot are saved; the stored ones are in
docs/claims. Nothing here is a timing, so the figures do not depend on the machine's load.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr

import jaxssp as js
from jaxssp.plot.style import COLOURS

# From 1/2 down to 1 / sqrt(T) of the longest horizon. Each horizon's worst one counts.
GAPS = 0.5 ** np.arange(1, 8)


def learners_for(mdp):
    one_hot = np.tile(np.eye(mdp.shape[1]), (mdp.shape[0], 1, 1))
    return {
        "O-REPS": js.OREPS(),
        "O-REPS (bandit)": js.OREPS(feedback="bandit"),
        "MDP-EXP3": js.MDPExp3(),
        "MDP-EXP3 (bandit)": js.MDPExp3(feedback="bandit"),
        "REPS": js.REPS(),
        "Feature REPS": js.FeatureREPS(one_hot),
        "Dynamic O-REPS": js.DynamicOREPS(),
        "FPL": js.FPL(),
        "Follow the leader": js.FollowTheLeader(),
        "FPOP": js.FPOP(),
        "UCRL2": js.UCRL2(),
        "UCBVI": js.UCBVI(),
        "OPPO": js.OPPO(),
        "UC-O-REPS": js.UCOREPS(),
        "UOB-REPS": js.UOBREPS(),
        "Explore then commit": js.ExploreThenCommit(),
        "Uniform": js.Uniform(),
    }


def pick(mdp, *names):
    learners = learners_for(mdp)
    return {name: learners[name] for name in names or learners}


def hidden_arm(layers, learners, episodes, seeds):
    """The final regret, by learner, gap and seed."""
    mdp, adversary = js.problems.hidden_arm(layers)
    sizes = {"episodes": episodes, "seeds": seeds, "record": 1}
    results = js.simulate(mdp, learners, adversary, sweep={"adversary.gap": GAPS}, **sizes)
    return results.regret.rename({"adversary.gap": "gap"})


def hidden_transition(layers, learners, episodes, seeds):
    """The same. The gap is in the transitions, so each has its own seeds in one stack."""
    problems = [js.problems.hidden_transition(layers, gap=gap) for gap in GAPS]
    stack = js.MDP.stack([mdp for mdp, _ in problems for _ in range(seeds)])
    sizes = {"episodes": episodes, "seeds": stack.stack_size, "record": 1}
    regret = js.simulate(stack, learners, problems[0][1], **sizes).regret.drop_vars("seed")
    return regret.coarsen(seed=seeds).construct(seed=("gap", "seed"))


def fitted(regret, over):
    """Each learner's exponent, its interval, and the worst mean regret at each size."""
    fit = js.growth_exponent(regret, over=over, worst_over="gap").reset_coords(drop=True)
    worst = regret.mean("seed").max("gap").transpose("learner", over).to_pandas()
    return fit.to_dataframe().join(worst.add_prefix("regret at "))


def horizons(quick):
    """Each learner's exponent in T, tuned anew for each T."""
    lengths = (8, 16) if quick else (256, 1024, 4096, 16384)
    instances = {
        "hidden arm": (js.problems.hidden_arm(1)[0], hidden_arm, 1, 64),
        "hidden transition": (js.problems.hidden_transition(3)[0], hidden_transition, 3, 16),
    }
    tables = {}
    for name, (mdp, play, layers, seeds) in instances.items():
        learners = pick(mdp, *["Uniform"] * quick)
        regret = xr.concat([play(layers, learners, t, seeds) for t in lengths], "episode")
        bounds = [learner.bound(mdp, episodes=lengths[-1]).value for learner in learners.values()]
        tables[name] = fitted(regret, "episode").assign(bound=np.array(bounds, float))
    return pd.concat(tables, names=["instance"]), exponents_plot(tables)


def exponents_plot(tables):
    figure, axes = plt.subplots(1, 2, figsize=(9, 5.2), sharey=True, layout="constrained")
    for ax, (name, table) in zip(axes, tables.items(), strict=True):
        for exponent in (0, 1 / 2, 2 / 3, 1):
            ax.axvline(exponent, color="0.85", linewidth=1)
        ax.hlines(table.index, table.low, table.high, color=COLOURS[0])
        ax.plot(table.exponent, table.index, "o", color=COLOURS[0], markersize=4)
        ax.set_xticks([0, 1 / 2, 2 / 3, 1], ["0", "1/2", "2/3", "1"])
        ax.set_title(name)
    axes[0].invert_yaxis()
    figure.supxlabel("exponent of T in the worst mean regret, with a 95% interval", size="medium")
    return figure


def layers(quick):
    """O-REPS's regret should grow as L, and MDP-EXP3's as L^2."""
    depths, episodes = ((1, 2), 16) if quick else ((2, 4, 8, 16, 32), 8192)
    learners = {"O-REPS": js.OREPS()} | ({} if quick else {"MDP-EXP3": js.MDPExp3()})
    regrets = [hidden_arm(depth, learners, episodes, 16).squeeze("episode") for depth in depths]
    table = fitted(xr.concat(regrets, pd.Index(depths, name="layers")), "layers")

    figure, ax = plt.subplots(layout="constrained")
    for (name, learner), colour in zip(learners.items(), COLOURS, strict=False):
        bounds = [learner.bound(js.problems.chain(n), episodes=episodes).value for n in depths]
        label = f"{name}: exponent {table.exponent[name]:.2f}"
        ax.loglog(depths, table.filter(like="regret").loc[name], "o-", color=colour, label=label)
        ax.loglog(depths, bounds, ":", color=colour, label="its bound")
        table.loc[name, f"bound at {depths[-1]}"] = bounds[-1]
    ax.set(xlabel="layers", ylabel=f"worst mean regret after {episodes:,} episodes")
    ax.set_xticks(depths, map(str, depths))
    ax.set_xticks([], minor=True)
    ax.legend(frameon=False)
    return table, figure


def epochs(quick):
    """FPOP's epochs against their bounds, and its regret bound against the trivial LT."""
    problems = {"RiverSwim": js.problems.riverswim(4, 6)}
    if not quick:
        problems["random"] = js.problems.random_layered(10, 10, 4), js.adversaries.Switching(50)
    lengths, rows = (100, 200) if quick else (300, 3000, 30_000), {}
    for name, (mdp, adversary) in problems.items():
        (depth, _, actions), pairs = mdp.shape, mdp.available.sum()
        states = mdp.available.any(axis=-1).sum() + 1
        for t in lengths:
            counts = js.simulate(mdp, js.FPOP(), adversary, episodes=t, seeds=16, record=1).epochs
            # The theorem needs eta <= 1 / (XA), which the default meets only at long horizons.
            rates = None, 1 / (states * actions)
            proved = [
                js.FPOP(eta, confidence="intersection").bound(mdp, episodes=t) for eta in rates
            ]
            rows[name, t] = {
                "mean epochs": counts.mean().item(),
                "most epochs": counts.max().item(),
                "paper's bound": states * actions * np.log2(8 * t / (states * actions)),
                "bound with TL steps": pairs * np.log2(8 * t * depth / pairs),
                "regret bound / LT": (proved[0].value or proved[1].value) / (depth * t),
            }
    table = pd.DataFrame(rows).T.rename_axis(["problem", "episodes"])

    _, ax = plt.subplots(layout="constrained")
    for name, colour in zip(problems, COLOURS, strict=False):
        ax.loglog(table.loc[name, "most epochs"], "o-", color=colour, label=name)
        ax.loglog(table.loc[name, "paper's bound"], ":", color=colour, label="the paper's bound")
    ax.set(xlabel="episodes", ylabel="FPOP's epochs, most of 16 seeds")
    ax.legend(frameon=False)
    return table, with_legend_beside(ax)


def alternating(quick):
    """Learners that follow a leader have linear regret when the rewards alternate."""
    mdp, episodes = js.problems.chain(3), 16 if quick else 10_000
    names = "Follow the leader", "UCRL2", "UCBVI", "FPL", "FPOP", "O-REPS", "MDP-EXP3"
    learners = pick(mdp, *names[: 1 if quick else None])
    results = js.simulate(mdp, learners, js.adversaries.Alternating(), episodes=episodes, seeds=256)
    ax = js.plot.regret(results)
    return mean_and_error(results.regret.isel(episode=-1)), ax.figure


def radius_scale(quick):
    """What narrower confidence sets than the theory's gain, and what they risk."""
    mdp, adversary = js.problems.riverswim(4, 6)
    names = "UCRL2", "FPOP", "UCBVI", "OPPO", "UC-O-REPS", "UOB-REPS", "Uniform"
    learners, episodes = pick(mdp, *names[: 1 if quick else None]), 16 if quick else 10_000
    sweep = {"radius_scale": [1.0, 0.3, 0.1, 0.03, 0.01, 0.001]}
    results = js.simulate(mdp, learners, adversary, episodes=episodes, seeds=16, sweep=sweep)
    ax = js.plot.sweep(results, log=True)
    return mean_and_error(results.regret.isel(episode=-1)), with_legend_beside(ax)


def table_one(quick):
    """The exponent in T of each learner in Table 1 of Neu, György and Szepesvári (2012)."""
    lengths = (8, 16) if quick else (1024, 4096, 16384, 65536)
    moves = np.array([[[0.75, 0.25], [0.25, 0.75]]] * 2)
    walk, chain = js.MDP.continuing(moves, layout="state-first", start=0), js.problems.chain(2)
    rows = {
        "MDP-E": (walk, js.MDPExp3(), "1/2"),
        "Lazy FPL": (walk, js.FPL(), "3/4"),
        "UCRL2": (walk, js.UCRL2(), "1/2"),
        "MDP-EXP3 (bandit), layered": (chain, js.MDPExp3(feedback="bandit"), "1/2"),
        "MDP-EXP3 (bandit)": (walk, js.MDPExp3(feedback="bandit"), "2/3"),
        "FPOP, layered": (js.problems.random_layered(2, 2, 2), js.FPOP(), "1/2"),
        "Stationary O-REPS": (walk, js.OREPS(), "1/2"),
    }
    adversary, tables = js.problems.hidden_arm()[1], []
    for name, (mdp, learner, stated) in list(rows.items())[: 1 if quick else None]:
        options = {"seeds": 32, "record": 1, "sweep": {"adversary.gap": GAPS}}
        runs = [
            js.simulate(mdp, {name: learner}, adversary, episodes=t, **options) for t in lengths
        ]
        regret = xr.concat([x.regret for x in runs], "episode").rename({"adversary.gap": "gap"})
        tables.append(fitted(regret, "episode").assign(stated=stated))
    return pd.concat(tables), None


def stand_ins(quick):
    """Regret at multiples of the default rate, where no policy need mix."""
    ahead = np.roll(np.eye(8), 1, axis=1)
    circle = js.MDP.continuing([ahead, ahead.T], layout="action-first", start=0)
    river, prize = js.problems.riverswim(kind="continuing")
    problems = {
        "river": (river, js.adversaries.Bernoulli(prize.table)),
        "river, switching": (river, js.adversaries.Switching(100)),
        "river, hidden arm": (river, js.problems.hidden_arm(gap=0.05)[1]),
        "circle, switching": (circle, js.adversaries.Switching(100)),
        "circle, alternating": (circle, js.adversaries.Alternating()),
    }
    learners = {
        "MDP-E": js.MDPExp3(),
        "O-REPS": js.OREPS(),
        "bandit": js.MDPExp3(feedback="bandit"),
    }
    options = {"episodes": 16 if quick else 10_000, "seeds": 16, "record": 1}
    tables = {
        name: js.simulate(
            mdp, learners, adversary, sweep={"eta_scale": [0.1, 0.3, 1, 3, 10]}, **options
        )
        .regret.mean(["seed", "episode"])
        .to_pandas()
        for name, (mdp, adversary) in list(problems.items())[: 1 if quick else None]
    }
    return pd.concat(tables, names=["problem"]), None


def unknown_layers(quick):
    """What FPOP loses when every state is copied into every layer."""
    known, episodes = js.problems.grid(3, 3), 16 if quick else 30_000
    (depth, _, actions), is_real = known.shape, known.available.any(axis=-1)
    layer, index = np.nonzero(is_real)
    moves = np.asarray(known.dense_transitions(), float)[layer, index]
    moves = moves[:, :, index] * (layer == (layer[:, None, None] + 1) % depth)
    copied = js.MDP.unroll(moves, layout="state-first", horizon=depth, start=0)
    means = np.random.default_rng(0).uniform(size=(len(layer), actions))
    layered_means = np.zeros(known.shape)
    layered_means[layer, index] = means
    rows = {}
    for name, mdp, table in ("known", known, layered_means), ("copied", copied, means):
        adversary = js.adversaries.Bernoulli(table)
        learners = {"FPOP": js.FPOP(), "FPOP, radii / 10": js.FPOP(radius_scale=0.1)}
        results = js.simulate(mdp, learners, adversary, episodes=episodes, seeds=64, record=1)
        rows[name] = mean_and_error(results.regret.isel(episode=-1)).assign(
            pairs=mdp.available.sum()
        )
    return pd.concat(rows, names=["layers"]), None


def with_legend_beside(ax):
    ax.get_legend().set(loc="upper left", bbox_to_anchor=(1, 1))
    ax.figure.set_figwidth(8)
    return ax.figure


def mean_and_error(regret):
    error = regret.std("seed", ddof=1) / np.sqrt(regret.sizes["seed"])
    both = xr.Dataset({"regret": regret.mean("seed"), "standard error": error})
    return both.reset_coords(drop=True).to_dataframe(list(error.dims))


def markdown(table):
    def text(value):
        if not isinstance(value, float):
            return str(value)
        return (
            ""
            if np.isnan(value)
            else f"{value:,.0f}"
            if abs(value) >= 100
            else f"{round(value, 6):.3g}"
        )

    flat = table.reset_index()
    rows = [flat.columns, ["---"] * flat.shape[1], *flat.itertuples(index=False)]
    return "\n".join("| " + " | ".join(map(text, row)) + " |" for row in rows)


CLAIMS = {
    claim.__name__: claim
    for claim in (
        horizons,
        layers,
        epochs,
        alternating,
        radius_scale,
        table_one,
        stand_ins,
        unknown_layers,
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("claims", nargs="*", help=f"any of {', '.join(CLAIMS)}; by default all")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it runs")
    parser.add_argument("--out", type=Path, help="a folder for the tables and plots")
    options = parser.parse_args()
    for name in set(options.claims) - set(CLAIMS):
        parser.error(f"there is no claim {name!r}; choose from {', '.join(CLAIMS)}")
    for name in options.claims or CLAIMS:
        table, figure = CLAIMS[name](options.quick)
        print(f"\n{CLAIMS[name].__doc__}\n\n{markdown(table)}", flush=True)
        if options.out is not None:
            options.out.mkdir(parents=True, exist_ok=True)
            table.to_csv(options.out / f"{name}.csv", float_format="%.6g")
        if options.out is not None and figure is not None:
            figure.savefig(options.out / f"{name}.png", dpi=100)


if __name__ == "__main__":
    main()
