"""Tables of transitions, series and rewards."""

import functools
import io
import re
import unicodedata

import numpy as np
import pandas as pd
import pytest
import reference
from matplotlib import cbook

import jaxssp as js
from jaxssp.readers import unpacking

HEADER = "state,action,next_state,probability,reward\n"
ROBOT = f"""{HEADER}high,search,high,0.8,5
high,search,low,0.2,5
high,wait,high,1,1
low,search,low,0.4,5
low,search,high,0.6,-3
low,wait,low,1,1
low,recharge,high,1,0
"""
PRICES = "Date,Price\n2020-04-16,19.82\n2020-04-17,1018.5\n2020-04-20,-36.98\n2020-04-21,9\n"


def semicolons(text):
    return text.replace(",", ";").replace(".", ",")


def in_header(change):
    return lambda text: change(text.partition("\n")[0]) + "\n" + text.partition("\n")[2]


SAVED = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last newline": str.rstrip,
    "tabs": lambda text: text.replace(",", "\t"),
    "tabs and decimal commas": lambda text: semicolons(text).replace(";", "\t"),
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": semicolons,
    "quoted decimal commas": lambda text: re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', text),
    "capitals": in_header(str.upper),
    "spaces in the header": in_header(lambda line: line.replace("_", " ").replace(",", " , ")),
    "spaces": lambda text: text.replace(",", " , "),
    "quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "empty rows": lambda text: text.replace("\n", "\n\n,,,,\n \n"),
    "title": lambda text: 'My "table, of 2020\nPrice,,,,\n\n' + text,
    "separator line": lambda text: "sep=;\n" + semicolons(text),
    "trailing commas": lambda text: text.replace("\n", ",,\n"),
    "index": lambda text: pd.read_csv(io.StringIO(text)).to_csv(),
    "minus sign": lambda text: text.replace(",-", ",\u2212"),
}


def best_value(mdp, rewards):
    return reference.best_value(*reference.arrays(mdp), rewards)


def test_rewards_that_depend_on_the_next_state(saved):
    mdp, rewards = js.read_transitions(saved(ROBOT), horizon=3, start="high")
    best = js.plan(mdp, rewards)
    np.testing.assert_allclose(best.values[0], [13.36, 9.2], 1e-6)
    table = mdp.to_frame(p=best.policy).query("layer == 0 and p == 1")
    assert dict(zip(table.state, table.action, strict=True)) == {
        "high": "search",
        "low": "recharge",
    }
    assert not mdp.added.any()


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(saved, form):
    clean, changed = (
        js.read_transitions(saved(text), horizon=2, start="low")
        for text in (ROBOT, SAVED[form](ROBOT))
    )
    assert changed[0].to_frame(r=changed[1]).equals(clean[0].to_frame(r=clean[1]))
    np.testing.assert_array_equal(changed[0].probabilities, clean[0].probabilities)
    assert js.read_series(saved(SAVED[form](PRICES)), "Price").tolist() == [
        19.82,
        1018.5,
        -36.98,
        9,
    ]


def test_labels_are_text(saved):
    text = "state,action,next_state,probability\n007,1,7,1\n7,01,NA,1\nNA,nan,7.0,1\n"
    frame = pd.read_csv(saved(text), dtype=str, keep_default_na=False)
    for source in (saved(text), frame):
        mdp, rewards = js.read_transitions(source)
        assert rewards is None
        assert mdp.to_frame().values.tolist() == [[0, "007", "1"], [1, "7", "01"], [2, "NA", "nan"]]
    with pytest.raises(ValueError, match=r"row 2 .*state is blank; .*keep_default_na"):
        js.read_transitions(pd.read_csv(saved(text)))


def test_the_same_label_in_other_forms(saved):
    frame = pd.DataFrame({"state": [1, 2], "action": 0, "next_state": [2.0, 3.0], "probability": 1})
    assert js.read_transitions(frame, start=1)[0].shape == (2, 1, 1)
    text = f"{HEADER}a,x,{unicodedata.normalize('NFD', 'café')},1,1\ncafé,x,end,1,2\n"
    assert best_value(*js.read_transitions(saved(text))) == 3
    with pytest.warns(UserWarning, match="line 2: 'b' and 'B' are read as different"):
        js.read_transitions(saved(f"{HEADER}a,x,B,1,1\nb,x,end,1,2\n"), start="a")


def random_graph(seed):
    """Rows of an acyclic problem with several terminal states, in random order."""
    rng = np.random.default_rng(seed)
    count, rows = rng.integers(1, 12), []
    for state in range(count):
        for action in rng.choice(4, rng.integers(1, 4), replace=False):
            following = rng.integers(state + 1, count + 2, rng.integers(1, 4))
            name = f"{state}:{action}" if seed % 2 else action
            for target, p in zip(following, rng.dirichlet(np.ones(len(following))), strict=True):
                rows.append((f"s{state}", f"a{name}", f"s{target}", p, rng.normal()))
    return [rows[i] for i in rng.permutation(len(rows))]


def paths(rows, state, policy):
    """The probability and total reward of every path."""
    own = [row for row in rows if row[0] == state]
    if not own:
        yield 1.0, 0.0
    for _, action, following, p, reward in own:
        for rest, total in paths(rows, following, policy):
            yield policy[state, action] * p * rest, reward + total


@pytest.mark.parametrize("seed", range(30))
def test_acyclic_values_equal_those_of_the_paths(seed):
    rows = random_graph(seed)
    frame = pd.DataFrame(rows, columns=HEADER.strip().split(","))

    @functools.cache
    def best(state):
        own = frame[frame.state == state]
        gains = own.probability * (own.reward + [best(s) for s in own.next_state])
        return gains.groupby(own.action).sum().max() if len(own) else 0.0

    weights = frame.groupby(["state", "action"]).reward.first().abs()
    chances = (weights / weights.groupby("state").transform("sum")).to_dict()
    expected = sum(p * total for p, total in paths(rows, "s0", chances))
    for horizon in (None, 12):
        mdp, rewards = js.read_transitions(frame, start="s0", horizon=horizon)
        p, available, start = reference.arrays(mdp)
        assert reference.best_value(p, available, start, rewards) == pytest.approx(best("s0"))
        policy = available * 1.0
        for k, s, a in np.argwhere(available & ~mdp.added[..., None]):
            policy[k, s, a] = chances[mdp.state_labels[k, s], mdp.action_labels[k, s, a]]
        assert (reference.occupancy(p, start, policy) * rewards).sum() == pytest.approx(expected)
        assert (available[mdp.added].sum(axis=-1) == 1).all()
        assert not rewards[mdp.added].any()


def test_each_destination_has_one_chain(saved):
    links = ["ab", "bc", "cd", "de", "ad", "bd", "ac", "az"]
    mdp, _ = js.read_transitions(saved(HEADER + "".join(f"{s},{t},{t},1,0\n" for s, t in links)))
    assert mdp.state_labels.tolist() == [
        ["a", "", "", ""],
        ["b", "(to c)", "(to d)", "(end)"],
        ["c", "(to d)", "(end)", ""],
        ["d", "(end)", "", ""],
    ]
    np.testing.assert_array_equal(mdp.added, np.char.startswith(mdp.state_labels.astype(str), "("))


def test_actions_of_each_states_own_do_not_widen_the_mdp(saved):
    rows = "".join(f"{i},to {i + 1},{i + 1},1,1\n" for i in range(2000))
    mdp, rewards = js.read_transitions(saved(HEADER + rows))
    assert mdp.shape == (2000, 1, 1)
    assert (mdp.action_labels[-1, 0, 0], rewards.sum()) == ("to 2000", 2000)


def test_rounded_repeated_and_impossible_rows(saved):
    rows = "a,x,b,0.333,3\na,x,b,0.333,6\na,x,c,0.333,0\na,x,a,0,99\nb,x,c,50%,2\nb,x,d,1/2,4\n"
    assert best_value(*js.read_transitions(saved(HEADER + rows))) == pytest.approx(3 + 2 / 3 * 3)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (
            "a,x,b,0.5,0\n\na,x,c,0.5,0\nb,x,c,1,0\na,x,b,0.5,0",
            {},
            "lines 3, 5, 7: .*state 'a', action 'x' sum to 1.5, not 1; lines 3, 7 repeat .* 'b'",
        ),
        ('"a\na",x,b,1,0\nb,x,c,0.9,0', {}, "line 5: .*state 'b', action 'x' sum to 0.9"),
        (
            "a,x,b,1.5,0\na,x,c,-0.5,0",
            {},
            "line 4 .*state 'a'.*'c'.*probability '-0.5' is negative",
        ),
        ("a,x,b,nan,0", {}, "line 3 .*state 'a'.*probability 'nan' is missing"),
        ("a,x,b,1,1e999", {}, "reward '1e999' is not a finite number"),
        ("a,x,b,1", {}, "line 3 .*reward is missing"),
        ("a,,b,1,0", {}, "line 3 .*action is blank"),
        ("a,x,b,0,5,1", {}, "line 3 has more cells"),
        ('a,x,b,1,0\n"b,x,c,1,0\nc,x,d,1,0', {}, "line 4: .*quotes"),
        ("a,x,b,1,0\nb,x,c,1,0\nc,x,d,1,0\nd,x,b,1,0", {}, "cycle 'b' -> 'c' -> 'd' -> 'b'"),
        ("a,x,a,1,0", {"start": "a"}, "cycle 'a' -> 'a': give a horizon"),
        ("a,x,b,1,0\nb,x,a,1,0", {"horizon": 2}, "give start"),
        ("a,x,c,1,0\nb,x,c,1,0", {}, "give start, since nothing leads to any of 'a', 'b'"),
        ("home,x,c,1,0", {"start": "Home"}, "no state 'Home'; did you mean 'home'"),
        ("a,x,c,1,0", {"start": "c"}, "terminal"),
        ("a,x,c,1,0", {"horizon": 0}, "horizon"),
        ("", {}, "no rows"),
    ],
)
def test_errors_give_the_line_and_the_labels(saved, rows, options, message):
    with pytest.raises(ValueError, match=message):
        js.read_transitions(saved(f"A title\n{HEADER}{rows}\n"), **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROBOT.replace("probability", "probabilty"), "did you mean 'probabilty'"),
        (ROBOT.replace("reward", "rewards"), "call it 'reward'"),
        (ROBOT.replace("reward", "state"), "2 columns called 'state'"),
        ("\n\n", "is empty"),
    ],
)
def test_bad_headers(saved, text, message):
    with pytest.raises(ValueError, match=message):
        js.read_transitions(saved(text))


def test_limits_are_checked_before_the_work(saved, monkeypatch):
    count = 2000
    rows = [(i, "next", i + 1, 1) for i in range(count)] + [(0, i, i, 1) for i in range(1, count)]
    with pytest.raises(ValueError, match="the limit is"):
        js.read_transitions(pd.DataFrame(rows, columns=HEADER.split(",")[:4]))
    monkeypatch.setattr(unpacking, "MOST_BYTES", 10)
    with pytest.raises(ValueError, match="which is the limit"):
        js.read_series(saved(PRICES), "Price")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_must_be_named(saved, encoding):
    path = saved("Jour,Coût\n1,2.5\n", encoding)
    with pytest.raises(ValueError, match="give its encoding"):
        js.read_series(path, "Coût")
    assert js.read_series(path, "Coût", encoding=encoding).tolist() == [2.5]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "1,000"], [1234.5, 1000]),
        (["1.234", "1.234,5"], [1234, 1234.5]),
        (["1,234", "0,125"], [1.234, 0.125]),
        (["1 234,5", "1'000", "1\u202f000"], [1234.5, 1000, 1000]),
        (["$3.50", "-$2", "$-2", "(4.25)", "3 €", "+1", "5."], [3.5, -2, -2, -4.25, 3, 1, 5]),
        (["1E3", "2,5e-1", "7,5 %"], [1000, 0.25, 0.075]),
    ],
)
def test_numbers_as_people_write_them(saved, cells, values):
    text = "t;x\n" + "".join(f"1;{cell}\n" for cell in cells)
    assert js.read_series(saved(text), "x").tolist() == values


@pytest.mark.parametrize("cell", ["1_000", "inf", "1.2.3", "--1", "(-1)", "1 2", "e5", "$", "1/0"])
def test_what_is_no_number_is_not_even_dropped(saved, cell):
    with pytest.raises(ValueError, match=r"line 3: x .* is not a finite number"):
        js.read_series(saved(f"t,x\n1,2\n2,{cell}\n"), "x", missing="drop")


def test_an_ambiguous_mark_is_not_guessed(saved):
    for text, mark in [("t;x\n1;5\n2;10.844\n", "."), ('t,x\n1,5\n2,"10,844"\n', ",")]:
        with pytest.raises(ValueError, match=r"line 3: .*thousands separator: give decimal"):
            js.read_series(saved(text), "x")
        for decimal in ".,":
            value = js.read_series(saved(text), "x", decimal=decimal)[1]
            assert value == (10.844 if decimal == mark else 10844)
    with pytest.raises(ValueError, match=r"line 3: x '2\.5' is not .* with the decimal mark ','"):
        js.read_series(saved("t;x\n1;1,5\n2;2.5\n"), "x")


@pytest.mark.parametrize("text", ["t,x\n1,1.5\n2,\n3,N/A\n4,2\n", "x\n1,5\n\nnan\n2\n\n"])
def test_missing_values(saved, text):
    path = saved(text)
    with pytest.raises(ValueError, match="line 3: x is missing: give missing="):
        js.read_series(path, "x")
    assert js.read_series(path, "x", missing="previous").tolist() == [1.5, 1.5, 1.5, 2]
    assert js.read_series(path, "x", missing="drop").tolist() == [1.5, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PRICES + "Total 2020,1010.34\n", "line 6 starts with 'Total 2020'"),
        (PRICES + "Source: EIA,\n", "line 6 starts with 'Source"),
        ("Month,Price\nMay,1\nJune,2\nSum,3\n", "line 4 starts with 'Sum'"),
        ("t,Price\n1,\n2,3\n", "line 2: Price is missing, and has no previous"),
        ("t,Price\n1,\n", "has no numbers"),
        ("t,Close\n1,2\n", "its columns are 't', 'Close'"),
    ],
)
def test_series_refuses(saved, text, message):
    with pytest.raises(ValueError, match=message):
        js.read_series(saved(text), "Price", missing="previous")


def test_real_prices_with_a_title_and_blanks():
    path = cbook.get_sample_data("Stocks.csv", asfileobj=False)
    frame = pd.read_csv(path, comment="#")
    for source in (path, frame):
        series = js.read_series(source, "^GSPC", missing="drop")
        np.testing.assert_allclose(series, frame["^GSPC"].dropna(), 1e-14)


def test_rewards_by_label(saved):
    mdp, own = js.read_transitions(saved(ROBOT), horizon=2, start="high")
    table = mdp.to_frame(reward=own * [[[1]], [[2]]])
    np.testing.assert_array_equal(js.read_rewards(table[::-1], mdp), own * [[[1]], [[2]]])
    by_state = js.read_rewards({"low": -1, "high": 2}, mdp)
    assert by_state.tolist() == [[[2, 2, 0], [-1, -1, -1]]] * 2
    by_pair = js.read_rewards({("low", "wait"): 3}, mdp, default=1)
    assert by_pair.tolist() == [[[1, 1, 0], [1, 3, 1]]] * 2
    timed = js.read_rewards(saved("episode,state,reward\n2,low,5\n0,high,4\n"), mdp, default=0)
    assert timed[:, 1, :, 0].tolist() == [[4, 0], [0, 0], [0, 5]]
    for given, message in [
        ({"low": 1}, "no reward for state 'high'"),
        ({"lwo": 1}, "did you mean 'low'"),
        ({"low": np.nan, "high": 1}, "reward is missing"),
        ({("high", "recharge"): 1}, "action 'recharge' does not go with"),
        ({"low": 1, ("low", "wait"): 2}, "must all be"),
        (table.drop(columns="layer"), "rows 0, 5: state 'high', action 'search' has more than one"),
        (table.assign(layer=0.5), "whole number"),
    ]:
        with pytest.raises(ValueError, match=message):
            js.read_rewards(given, mdp)
