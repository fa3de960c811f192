"""A column or header that changes what a row means is honoured or refused."""

import gzip
import zipfile

import jax
import numpy as np
import pandas as pd
import pytest
import reference

import jaxssp as js
from jaxssp.readers import unpacking

HEADER = "state,action,next_state,probability,reward"
CRAAM = {"state": "idstatefrom", "action": "idaction", "next_state": "idstateto"}


def value(mdp, rewards):
    return reference.best_value(*reference.arrays(mdp), rewards)


def trip(edges, origin, destination, hops=4, **options):
    mdp, traffic = js.problems.routing(edges, origin, destination, hops, **options)
    return -value(mdp, -np.ravel(traffic.times)[traffic.link_at] * ~mdp.added[..., None])


def test_two_way_links(inputs):
    path = inputs / "two-way-links.csv"
    assert trip(path, 10, 20) == trip(path, 20, 10) == 1
    assert trip(path, 10, 20, times=[[3, 1, 9]]) == 3
    links = pd.read_csv(path)
    assert trip(links.assign(free_speed=[4, 1, 1]), 10, 20) == 0.25
    assert trip(links.assign(free_speed=[4, 1, 1]), 10, 20, time="length") == 1
    assert trip(links.assign(directed=None, free_speed=None), 10, 20) == 8
    plain = links.drop(columns="directed")
    for flags in [
        {"Directed": ["FALSE", "TRUE", "TRUE"]},
        {"oneway": ["no", "yes", "yes"]},
        {"bidirectional": [True, False, False]},
    ]:
        assert trip(plain.assign(**flags), 10, 20) == 1
    both = pd.DataFrame({"from": [1, 2], "to": [2, 1], "time": [5, 3], "oneway": False})
    assert trip(both, 1, 2) == 5
    for frame, message in [
        (links.assign(directed=[0, None, 1]), "row 1 .*must be true or false"),
        (plain.assign(dir_flag=[0, 1, 1]), "row 0 .*may change the link's direction"),
        (plain.assign(direction=[1, -1, 1]), "row 1 .*may change the link's direction"),
        (plain.assign(directd=0), "call it 'directed'"),
        (links.assign(allowed_uses=["walk", "all", "auto, bike"]), "row 2 .*no use in common"),
        (both.rename(columns={"time": "length"}), "no column 'time'"),
    ]:
        with pytest.raises(ValueError, match=message):
            trip(frame, 10, 20)


def test_no_route_passes_through_a_zone(inputs, saved):
    path = inputs / "zones.tntp"
    assert trip(path, 1, 2) == trip(path, 1, 2, None, tail="init_node", time="length") == 12
    assert trip(path, 1, 3) == trip(path, 3, 2) == 2
    assert trip(saved(path.read_text().replace("<FIRST THRU NODE> 4\n", "")), 1, 2) == 4
    with pytest.raises(ValueError, match="every route from '1' to '2' outside zones takes 3 hops"):
        trip(path, 1, 2, 2)


@pytest.mark.parametrize(
    ("comment", "time"),
    [
        ("", 5),
        ("~ tail node head node capacity (veh/h) length (miles) fftt(min) B Power", 5),
        ("~from  to  capacity  length  ftime(min)", 5),
        ("~ init_node term_node length free_flow_time capacity ;", 7),
    ],
)
def test_tntp_headers(saved, comment, time):
    text = f"<END OF METADATA>\n~ Made up\n{comment}\n1 2 900 7 5;\n~ a remark\n2\t3\t\t7\t5\t;\n"
    assert trip(saved(text), 1, 2) == time


def test_tntp_with_spaces(inputs, saved):
    assert trip(inputs / "spaces.tntp", 1, 3) == 5
    text = (inputs / "spaces.tntp").read_text()
    for old, new, message in [
        ("LINKS> 3", "LINKS> 4", "fewer than its <NUMBER OF LINKS>"),
        ("900   3", "3", "line 9 is not one link of 10 fields"),
        ("NODE> 1", "NODE> one", "<FIRST THRU NODE> must be a whole number"),
        ("Capacity \tLength", "Length Capacity", "not in TNTP's order"),
    ]:
        with pytest.raises(ValueError, match=message):
            trip(saved(text.replace(old, new)), 1, 3)


@pytest.mark.parametrize("title", ["done", "Terminated", "is_terminal", "over"])
@pytest.mark.parametrize("options", [{"start": 0, "horizon": 5}, {}])
def test_done_ends_the_episode(inputs, title, options):
    rows = pd.read_csv(inputs / "done-column.csv").rename(columns={"done": title})
    columns = {"done": title} if title == "over" else None
    mdp, rewards = js.read_transitions(rows, columns=columns, **options)
    assert value(mdp, rewards) == -2
    assert value(mdp, js.read_rewards({2: 10}, mdp, default=-1)) == 8


def test_terminal_states_end_it_whatever_their_rows(inputs):
    rows = pd.read_csv(inputs / "done-column.csv").drop(columns="done")
    assert value(*js.read_transitions(rows, horizon=5, terminal=[2])) == -2


@pytest.mark.parametrize(
    ("title", "cells", "message"),
    [
        ("done", "0 maybe", "line 3 .*must be true or false"),
        ("dones", "0 1", "call it 'done'"),
        ("truncated", "0 1", "line 3 .*is a time limit"),
        ("discount", "1 0.9", "line 3 .*is not 1"),
        ("stage", "0 1", "line 3 .*not that of the state's first row"),
    ],
)
def test_columns_that_cannot_be_honoured(saved, title, cells, message):
    text = "{},{}\na,x,b,1,0,{}\na,y,b,1,0,{}\n".format(HEADER, title, *cells.split())
    with pytest.raises(ValueError, match=message):
        js.read_transitions(saved(text))


def test_a_second_table_of_transitions_is_refused(saved):
    with pytest.raises(ValueError, match="line 4 begins a second table"):
        js.read_transitions(saved(f"{HEADER}\na,x,b,1,0\n\n{HEADER}\nb,x,c,1,0\n"))


def test_other_column_names(inputs):
    path = inputs / "other-names.csv"
    assert value(*js.read_transitions(path, columns=CRAAM)) == 3
    for columns, message in [
        ({"idstatefrom": "state"}, "keys of columns must be among state, action"),
        (CRAAM | {"reward": "pay"}, "no column 'pay'"),
        (CRAAM | {"next_state": "idstatefrom"}, "two purposes"),
    ]:
        with pytest.raises(ValueError, match=message):
            js.read_transitions(path, columns=columns)


def test_a_misspelt_terminal_label(inputs):
    path = inputs / "misspelt.csv"
    with pytest.raises(ValueError, match=r"line 3 .*'staton' has no rows.*'station'.*terminal="):
        js.read_transitions(path)
    assert value(*js.read_transitions(path, terminal=["staton", "work"])) == -16
    with pytest.raises(ValueError, match=r"line 3 .*not listed as terminal; .* mean 'station'"):
        js.read_transitions(path, terminal="work")
    with pytest.raises(ValueError, match="no state 'wrok' to be terminal; did you mean 'work'"):
        js.read_transitions(path, terminal=["wrok"])


def test_whole_numbers_with_a_point_in_one_column(saved):
    with pytest.raises(ValueError, match=r"line 2 .*'1\.0' has no rows.*state '1'"):
        js.read_transitions(saved(f"{HEADER}\n0,x,1.0,1,1\n1,x,2.0,1,1\n"), start=0)


def through(labels):
    links = {"state": labels[:-1], "next_state": labels[1:]}
    return pd.DataFrame(links).assign(action="go", probability=1, reward=1)


@pytest.mark.filterwarnings("ignore:.*read as different labels")
@pytest.mark.parametrize(
    "slip", ["room1", "Room 1", "\uff52oom 1", "rom 1", "orom 1", "roon 1", "rooom 1"]
)
def test_slips_of_the_hand(slip):
    with pytest.raises(ValueError, match=f"'{slip}' has no rows.*'room 1'"):
        js.read_transitions(through(["room 1", "room 2", slip]))
    with pytest.raises(ValueError, match=f"'{slip}' has no way into it.*'room 1'"):
        rows = pd.concat([through(["hall", "room 1", "exit"]), through([slip, "exit"])])
        js.read_transitions(rows, start="hall")
    links = pd.DataFrame({"from": ["a", "a", "room 1"], "to": ["b", slip, "b"], "time": 1})
    with pytest.raises(ValueError, match=f"'{slip}' is on no route"):
        trip(pd.concat([links, links[:1].assign(to="room 1")]), "a", "b")


@pytest.mark.parametrize(
    "labels",
    [
        [f"s{i}" for i in range(1, 12)],
        [*"ABCDEF"],
        ["stateA", "stateB"],
        ["room a", "room b"],
        ["(1, 1)", "(1, -1)"],
        ["s1", "sT"],
        ["H", "HH", "HHT", "HHTH"],
        ["good", "goal"],
        ["北京站", "南京站"],
    ],
)
def test_labels_that_count_off_are_no_slips(labels):
    assert value(*js.read_transitions(through(labels))) == len(labels) - 1


@pytest.mark.parametrize("horizon", [None, 1, 3])
def test_rewards_by_next_state(inputs, horizon):
    mdp, _ = js.read_transitions(inputs / "bet.csv", horizon=horizon)
    rows = pd.read_csv(inputs / "bet-rewards.csv")
    stack = js.MDP.stack([js.read_transitions(through(["a", "b"]), horizon=horizon)[0], mdp])
    for same in (mdp, jax.jit(lambda m: m)(mdp), jax.tree.map(lambda x: x[1], stack)):
        for source, default, expected in [
            (inputs / "bet-rewards.csv", 0, 2),
            (rows.drop(columns="action").assign(layer=0, probability=0.2), 0, 2),
            ({("table", "bet", "won"): 10, ("table", "bet", "table"): 99}, -1, 1.2),
            ({"won": 25}, 0, 5),
            ({"won": 25}, -1, 4),
            ({"table": -1, "lost": -5}, None, -5),
            (pd.DataFrame({"state": ["won"], "layer": 1, "reward": 25}), 0, 5),
        ]:
            rewards = js.read_rewards(source, same, default=default)
            assert value(mdp, rewards) == pytest.approx(expected, 1e-6)
    for source, message in [
        (rows, "no reward for state 'table', action 'bet', next_state 'lost'"),
        (rows.assign(next_state="wan"), "did you mean 'won'"),
        (rows.assign(probability=0.5), "is not the MDP's"),
        (rows.rename(columns={"next_state": "to"}), "call it 'next_state'"),
        (rows.assign(step=0), "call it 'layer' or 'episode'"),
        ({("won", "bet"): 1}, "not in the MDP as a state that has actions"),
    ]:
        with pytest.raises(ValueError, match=message):
            js.read_rewards(source, mdp)


@pytest.mark.parametrize("horizon", [None, 4])
def test_a_table_of_transitions_gives_its_own_rewards(saved, horizon):
    rows = "a,x,b,.5,1\na,x,c,.25,2\na,x,won,.25,3\nb,x,c,1,4\nb,y,lost,1,5\nc,x,won,1,6\n"
    path = saved(f"{HEADER}\n{rows}")
    mdp, rewards = js.read_transitions(path, horizon=horizon)
    np.testing.assert_allclose(js.read_rewards(path, mdp), rewards)
    with pytest.raises(ValueError, match="once its transitions are replaced"):
        js.read_rewards({"won": 1}, mdp.with_transitions(mdp.dense_transitions()), default=0)


def test_rewards_by_next_state_on_arrays():
    rows = [[[0.25, 0.75]], [[0, 1]]]
    mdp = js.MDP.unroll(rows, layout="state-first", horizon=2, start=0).with_labels("ab", "x")
    assert js.read_rewards({("a", "x", "b"): 4}, mdp, default=0).tolist() == [[[3], [0]]] * 2
    with pytest.raises(ValueError, match="where its last layer leads"):
        js.read_rewards({(0, 0, 0): 4}, js.problems.grid(2, 2), default=0)


def packed(path, suffix, folder):
    target = folder / f"{path.name}{suffix}"
    if suffix == ".gz":
        target.write_bytes(gzip.compress(path.read_bytes()))
    else:
        with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(path, f"data/{path.name}")
            archive.writestr(f"__MACOSX/._{path.name}", "")
    return target


@pytest.mark.parametrize("suffix", [".gz", ".zip"])
def test_compressed_files(inputs, tmp_path, monkeypatch, suffix):
    assert trip(packed(inputs / "zones.tntp", suffix, tmp_path), 1, 2) == 12
    path = packed(inputs / "clock-change.csv", suffix, tmp_path)
    assert js.read_series(path, "price", order="file").sum() == 3590
    monkeypatch.setattr(unpacking, "MOST_BYTES", 1000)
    assert path.stat().st_size < 1000
    with pytest.raises(ValueError, match="which is the limit"):
        js.read_series(path, "price")
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match="cannot be unpacked"):
        js.read_series(path, "price")
