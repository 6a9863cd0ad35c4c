import linecache
import os

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from slstd_agents.logs import Transitions, csvfile
from slstd_agents.logs.nested import as_matrix, map_arrays, row_shapes
from slstd_agents.logs.transitions import FIELDS

HEADER = "x,v,action,reward,next_x,next_v,terminated"
BODY = "0.5,-1.25,0,1.5,0.75,2.0,0\n3.0,0.001,2,-1,1234.5,4.0,1\n"
CLEAN = f"{HEADER}\n{BODY}"
EXPECTED = Transitions(
    [[0.5, -1.25], [3, 0.001]], [0, 2], [1.5, -1], [[0.75, 2], [1234.5, 4]], [False, True]
)
quick = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 150)),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        path = tmp_path / "log.csv"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return Transitions.from_csv(path, **options)

    return read


def assert_same(log, expected):
    assert log.action_labels == expected.action_labels
    for field in FIELDS:
        actual, wanted = getattr(log, field), getattr(expected, field)
        assert (actual is None) == (wanted is None), field
        if wanted is not None:
            assert row_shapes(actual) == row_shapes(wanted), field
            np.testing.assert_array_equal(as_matrix(actual), as_matrix(wanted), field)


def each_line(change):
    return "".join(change(i, line) + "\n" for i, line in enumerate(CLEAN.splitlines()))


SAVED_FORMS = {
    "clean": CLEAN,
    "a row of units": f"{HEADER}\n[m],m/s^2,N,-,[m],1/s,\n{BODY}",
    "units with digits": f"{HEADER}\nm,m/s,0-2,-,m,m/s,0/1\n{BODY}",
    "units before (k+1)": f"x (m)(k),v(K),u,r,x (m)(k+1),v(K+1),terminated\n{BODY}",
    "x(k+1)": f"x1(k),x2(k),u(k),r(k),x1(k+1),x2(k + 1),terminated\n{BODY}",
    "x[n+1]": f"x[n],v[n],u[n],r[n],x[n+1],v[n+1],terminated\n{BODY}",
    "x_k1": f"x_k,v_k,u_k,r_k,x_k1 (m),V_K1,terminated\n{BODY}",
    "x_{k+1}": "x_{k},v_k,u_{k},r,x_{k+1},v_k+1,terminated\n" + BODY,
    "x(1)": f"x(1),x(2),u(1),r,next_x(1),next_x(2),terminated\n{BODY}",
    "a sensor called k": f"k,q_k,action,reward,next_k,q_k_next,terminated\n{BODY}",
    "old and new": f"old_x,Old V,action,reward,new_x,newV,terminated\n{BODY}",
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": '"'
    + CLEAN.replace(",", '";"').replace("\n", '"\n"')[:-1].replace(".", ",").replace(";", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": CLEAN.replace(",", "   "),
    "savetxt": "# " + CLEAN.replace(",", " "),
    "padded": CLEAN.replace(",", " , "),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "titles": 'sep=,\nEach action and reward by step\n"Rig 2, Monday",,\n\n' + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,,,,,\n  \n"),
    "comments": CLEAN.replace("\n", "\n# paused, then resumed\n"),
    "header repeated": CLEAN.replace("0\n3", f"0\n{HEADER}\n3"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "index": each_line(lambda i, line: f"{i or ''},{line}"),
    "notes": each_line(lambda i, line: line + (',"one,\ntwo"' if i else ",note")),
    "words for flags": CLEAN.replace(",0\n", ",no\n").replace(",1\n", ",TRUE\n"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "minus sign": CLEAN.replace("-", "−"),
    "names with units": "X (m),V [m/s],Action,REWARD ($),Next X (m),nextV [m/s],Terminal\n" + BODY,
    "a sensor called T": f"T,v,action,reward,new_T,next_v,terminated\n{BODY}",
    "bars": CLEAN.replace(",", "|"),
    "a title like a header": "Log of state, action, reward\n# x, action, reward\n" + CLEAN,
    "100 titles": "Rig 2\n" * 100 + CLEAN,
    "numbered": "obs_0,obs_1,a,r,next_obs_0,next_obs_1,done\n" + BODY,
    "suffixes": "s0,s1,act,rew,s0_next,s1',is_terminal\n" + BODY,
    "time subscripts": "x_t,v_t,a_t,r_t,x_t+1,v_{t+1},done\n" + BODY,
    "sensors named r and a": "r,a,action,reward,next_r,next_a,done\n" + BODY,
    "printed arrays": "state,action,reward,next_state,done\n"
    '[ 0.5 -1.25],0,1.5,"[0.75, 2.0]",False\n[3. 1.e-03],2,-1,"(1234.5, 4)",True\n',
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, form):
    assert_same(read(SAVED_FORMS[form]), EXPECTED)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + CLEAN.replace("0.001", "oops"), "line 5, column 'v': .* found 'oops'"),
        (CLEAN.replace("1.5", ""), "line 2, column 'reward': .* empty"),
        (CLEAN.replace("3.0", "#DIV/0!"), "line 3, column 'x': .* found '#DIV/0!'"),
        (CLEAN.replace("0.75", "inf"), "line 2, column 'next_x': .*finite number; found inf"),
        (CLEAN.replace(",1\n", ",2\n"), "line 3, column 'terminated': expected true or false"),
        (CLEAN + BODY.replace(",2,", ",l,"), "line 5, column 'action': .* found 'l'"),
        (CLEAN.replace("1234.5", '"1,234"'), "line 3, column 'next_x': .*`decimal`.*'1,234'"),
        (CLEAN.replace("0.5", "0,5"), "line 2: has 8 cells.*decimal commas"),
        (CLEAN[:-7], "line 3: has 5 cells, but the header has 7"),
        (CLEAN.replace("0.5", '"0.5'), "line 2: "),
        (CLEAN.replace("reward", "cost"), "no reward column.*'cost'"),
        (CLEAN.replace("next_v", "nxt_v"), "'nxt_v' looks like half of a pair"),
        (CLEAN.replace("x,v", "x,w"), "'next_v' looks like half of a pair"),
        (CLEAN.replace("x,v", "x,x"), "'next_v' looks like half of a pair"),
        (CLEAN.replace("terminated", "crashed"), "'crashed' could be one"),
        (CLEAN.replace("terminated", "Reward"), "'reward', 'Reward'. could each be"),
        (CLEAN.replace("x,v", "x,current_v"), "'next_v' looks like half of a pair"),
        (each_line(lambda _, line: line + ",note,note"), "More than one column is called 'note'"),
        (CLEAN.replace(",1\n", ",wahr\n"), "line 3, column 'terminated': .* found 'wahr'"),
        (CLEAN.replace("3.0", "tensor(3.0)"), "line 3, column 'x': .* found 'tensor"),
        (CLEAN.replace("3.0", "3\0\0.0"), "line 3: has a zero byte"),
        (CLEAN.replace("0.5", "[1 2]"), r"line 3, column 'x': expected numbers of shape \(2,\)"),
        ("x,action,reward,done\n1,0,1,0\n2,0,1,1\n", "no next-state columns.*any order"),
        (CLEAN.replace(",1\n", ',"1\n'), "line 3: .*quote never closed"),
        (CLEAN + CLEAN.replace("\n", ",note\n"), "line 5: has 8 cells, but the header has 7"),
        (CLEAN.replace(",0\n", ',"0\n').replace(",1\n", ',1"\n'), "line 2: .*swallows"),
        (HEADER, "no rows"),
        (BODY, "no action column"),
        ("", "no header"),
        (CLEAN.encode("utf-16"), "not utf-8 text"),
    ],
)
def test_errors_name_the_line_the_column_and_the_cause(read, text, message):
    with pytest.raises(ValueError, match=f"log.csv: .*({message})"):
        read(text)


def test_options_settle_what_conventions_cannot(read):
    text = "p,q,force,gain,p2,q2,fell\n" + BODY
    names = {"action": "force", "reward": "Gain", "terminated": "fell"}
    names |= {"observations": ["p", "q"], "next_observations": ["p2", "q2"]}
    log = read(text.encode("utf-16"), encoding="utf-16", **names)
    assert_same(log, EXPECTED)
    assert log.observation_names == ("p", "q")
    assert not read(text, **names | {"terminated": False}).terminated.any()
    with pytest.raises(ValueError, match="No column is called 'z'"):
        read(CLEAN, observations=["x", "z"])
    with pytest.raises(TypeError, match="Unknown option 'rewards'"):
        read(CLEAN, rewards="reward")


@pytest.mark.parametrize(("decimal", "reward"), [(",", 1.234), (".", 1234)])
def test_the_decimal_option(read, decimal, reward):
    assert read("s;a;r;s'\n0;0;1,234;1\n", decimal=decimal).rewards[0] == reward


@pytest.mark.parametrize(
    ("names", "flags"),
    [("done,truncated", ["0,0", "1,0", "1,1"]), ("done,terminal", ["0,0", "1,1", "1,0"])],
)
def test_a_time_limit_in_done_is_not_terminal(read, names, flags):
    log = read(f"s,a,r,next_s,{names}\n" + "".join(f"0,0,0,1,{each}\n" for each in flags))
    assert (log.terminated.tolist(), log.truncated.tolist()) == ([0, 1, 0], [0, 0, 1])


def test_options_about_done(read):
    text = "s,a,r,next_s,done,timed_out\n0,0,0,1,1,0\n0,0,0,1,1,1\n"
    assert read(text, terminated="done").terminated.tolist() == [True, False]
    assert not read(text, terminated=False).terminated.any()


def test_numbered_columns_go_by_number_and_terminal_states_may_be_blank(read):
    log = read("obs_10,obs_9,next_obs_9,next_obs_10,a,r,done\n1,2,3,4,0,0,0\n5,6,,,0,0,1\n")
    assert log.observations.tolist() == [[2, 1], [6, 5]]
    assert log.next_observations.tolist() == [[3, 4], [6, 5]]


def test_the_summary_says_what_was_read(read):
    text = "note,s,action,reward,next_s\nhi,0.5,Left,0,1\n,1,right,0,2\n,2,left ,1,3\n"
    task = read(text).infer_task()
    assert task.action_counts == {"Left": 2, "right": 1}
    summary = " ".join(str(task).split())
    for part in ("rows 3", "ignored columns note", "0 = Left, 1 = right", "no state is terminal"):
        assert part in summary


def test_columns_go_to_a_dict_space_only_if_they_name_their_keys(read):
    space = gym.spaces.Dict({name: gym.spaces.Box(-9, 9, (1,)) for name in "vx"})
    with pytest.raises(ValueError, match=r"names such as obs\{key\}"):
        read(CLEAN).arranged_for(space)
    log = read("obs{x},obs{v},a,r,next_obs{x},next_obs{v},done\n" + BODY)
    assert log.arranged_for(space).observations["v"].tolist() == [[-1.25], [0.001]]


STEPS = [
    *("a,0,10,0,1,0", "a,1,11,1,2,1"),  # terminated
    *("b,0,20,0,3,0", "b,1,21,1,4,0", "b,3,23,0,5,0", "b,4,24,0,6,0"),  # step 2 is missing
    *("c,0,30,1,7,0", "c,1,31,,,1"),  # closes with a terminal observation alone
]


@pytest.mark.parametrize("seed", range(3))
def test_episode_and_step_columns_give_the_order(read, seed):
    rows = np.random.default_rng(seed).permutation(STEPS)
    log = read("episode,step,x,action,reward,terminated\n" + "\n".join(rows))
    log = log[np.argsort(log.rewards)]
    assert log.observations.tolist() == [10, 11, 20, 23, 30]
    assert log.next_observations.tolist() == [11, 11, 21, 24, 31]
    assert log.terminated.tolist() == [0, 1, 0, 0, 1]
    assert log.truncated.tolist() == [0, 0, 1, 1, 0]
    assert "not in the log: 2" in str(log.infer_task())
    assert log.steps.tolist() == [0, 1, 0, 3, 0]
    a, _, b, _, c = log.episodes
    assert log.episodes.tolist() == [a, a, b, b, c] and {a, b, c} == {0, 1, 2}


@pytest.mark.parametrize(
    "style",
    [
        "%Y-%m-%d %H:%M:%S.%f",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%d.%m.%Y %H:%M:%S,%f",
        "%d %b %Y %H:%M:%S.%f",
    ],
)
def test_time_stamps_give_the_order_across_midnight(read, style):
    times = pd.Timestamp("2026-03-01 23:59:59") + pd.to_timedelta([0, 500, 1000, 3000, 3500], "ms")
    rows = [f"{time};{x};0;{x}" for x, time in enumerate(times.strftime(style))]
    log = read("Timestamp;x;u;reward\n" + "\n".join(rows[::-1]), episode=False)
    assert (log.observations.tolist(), log.next_observations.tolist()) == ([0, 1, 3], [1, 2, 4])
    assert (log.episodes.tolist(), log.steps.tolist()) == ([0, 0, 0], [0, 1, 4])


@pytest.mark.parametrize(
    "dates", ["12/03/2026 13/03/2026 14/03/2026", "3/31/2026 4/1/2026 4/2/2026"]
)
def test_a_day_over_twelve_shows_which_comes_first(read, dates):
    rows = [f"{date},{x},0,0" for x, date in enumerate(dates.split())]
    log = read("time,x,u,r\n" + "\n".join(rows[::-1]), episode=False)
    assert (log.observations.tolist(), log.next_observations.tolist()) == ([0, 1], [1, 2])


def test_a_date_that_reads_in_two_ways_is_refused_where_it_matters(read):
    text = "run,time,x,u,r\na,01/02/2024 23:58,0,0,0\na,01/02/2024 23:59,5,0,0\n"
    assert read(text).next_observations.tolist() == [5]
    with pytest.raises(ValueError, match=r"line 4, column 'time': .*day or the month.*year first"):
        read(text + "a,01/03/2024 00:00,2,0,0\n")


@pytest.mark.parametrize("times", ["9:59:59 10:00:00 10:00:01", "59:59.5 60:00.0 60:00.5"])
def test_a_clock_gives_the_order(read, times):
    text = "run,time,x,u,r\n" + "".join(f"a,{t},{x},0,0\n" for x, t in enumerate(times.split()))
    assert read(text).next_observations.tolist() == [1, 2]
    with pytest.raises(ValueError, match=r"line 5, column 'time': .* 'noon'"):
        read(text + "a,noon,3,0,0\n")


def test_a_frames_times_of_day_give_the_order():
    times = pd.date_range("2026-03-01", periods=3, freq="s").time
    frame = pd.DataFrame({"time": times, "x": [0, 1, 2], "u": 0, "r": 0})
    assert Transitions.from_frame(frame, episode=False).next_observations.tolist() == [1, 2]


@pytest.mark.parametrize("episodes", [False, True])
def test_the_order_of_rows_counts_only_on_request(read, episodes):
    rows = ["a,10,0,1,0,0", "a,11,0,2,1,0", "b,20,0,3,0,0", "b,21,0,4,0,1"]
    rows += ["c,30,0,5,0,1", "c,31,,,,", "d,40,0,6,0,0", "d,41,0,7,0,0"]
    text = f"{'episode' if episodes else 'id'},x,u,r,terminated,truncated\n" + "\n".join(rows)
    with pytest.raises(ValueError, match="`step=False` if the rows are consecutive"):
        read(text)
    log = read(text, step=False, episode=None if episodes else False)
    assert log.observations.tolist() == [10, 11, 20, 30, 40]
    assert log.next_observations.tolist() == [11, 11, 21, 31, 41]
    assert log.terminated.tolist() == [0, 1, 0, 0, 0]
    assert (log.episodes.tolist(), log.steps.tolist()) == ([0, 0, 1, 2, 3], [0, 1, 0, 0, 0])


def with_next_states(names, rows):
    return f"{names},done,x,u,r,next_x\n" + "".join(f"{row},5,0,0,5\n" for row in rows.split())


@pytest.mark.parametrize(
    ("names", "rows", "episodes", "steps"),
    [
        ("episode,step", "7,1,1 3,0,0 7,0,0 3,2,0 3,1,0", [7, 3, 7, 3, 3], [1, 0, 0, 2, 1]),
        ("run,k", "b,1,0 a,0,1 b,0,0", [0, 1, 0], [1, 0, 0]),
    ],
)
def test_rows_with_next_states_keep_episodes_that_count_their_steps(
    read, names, rows, episodes, steps
):
    log = read(with_next_states(names, rows), terminated="done")
    assert (log.episodes.tolist(), log.steps.tolist()) == (episodes, steps)
    assert log.observation_names == ("x",)


UNCLEAR_ORDERS = {
    "no step": ("episode,id", "0,0,0 0,1,0"),
    "no episode": ("id,step", "0,0,0 0,1,0"),
    "two step columns": ("episode,step,timestep", "0,0,0,0 0,1,1,0"),
    "an empty id": ("episode,step", "0,0,0 ,1,0"),
    "a step twice": ("episode,step", "0,0,0 0,0,0"),
    "steps after the end": ("episode,step", "0,0,1 0,1,0"),
    "every other step": ("episode,step", "0,0,0 0,2,0 0,4,0"),
    "scattered times": ("run,time", "0,0,0 0,.1,0 0,.5,0 0,1,0 0,1.4,0 0,2,0"),
    "no time": ("run,time", "0,dawn,0 0,noon,0"),
    "day or month": ("run,time", "0,01/02/2024,0 0,01/03/2024,0"),
    "counted over all episodes": ("episode,step", "0,0,0 0,1,1 1,2,0"),
    "edited steps": ("episode,step", "0,-1,0 0,0.5,0"),
}


@pytest.mark.parametrize("case", UNCLEAR_ORDERS)
def test_rows_with_next_states_need_no_order(read, case):
    names, rows = UNCLEAR_ORDERS[case]
    log = read(with_next_states(names, rows), terminated="done")
    assert (len(log), log.episodes, log.steps) == (len(rows.split()), None, None)
    assert dict(log.reading)["ignored columns"] == names.replace(",", ", ")


@pytest.mark.parametrize("name", ["s2", "ns", "sp", "afterwards"])
def test_a_next_state_under_an_unusual_name_is_not_taken_for_a_sensor(read, name):
    text = f"run,k,s,u,r,{name}\n" + "".join(f"0,{k},{k**2},0,0,{(k + 1) ** 2}\n" for k in range(4))
    with pytest.raises(ValueError, match=f"'{name}' holds the next value of 's'"):
        read(text)
    log = read(text, observations="s", next_observations=name)
    assert log.next_observations.tolist() == [1, 4, 9, 16]


def test_an_episode_that_goes_on_after_its_end_is_refused(read):
    with pytest.raises(ValueError, match="line 3, column 'run': an episode ends here"):
        read("run,k,x,u,r,done\n0,0,5,0,0,0\n0,1,6,0,0,1\n0,2,7,0,0,0\n")


def test_a_terminated_row_may_leave_out_its_next_action(read):
    log = read("x,action,r,next_x,next_action,done\n0,up,0,1,down,0\n1,down,0,2,,1\n")
    assert (log.action_labels, log.next_actions.tolist()) == (("down", "up"), [0, 0])


@pytest.mark.parametrize("names", ["prev_x,x", "x(k-1),x(k)"])
def test_an_earlier_state_is_not_taken_for_a_sensor(read, names):
    text = f"episode,step,u,r,{names}\n0,0,0,0,1,2\n0,1,0,0,2,3\n"
    with pytest.raises(ValueError, match=r"half of a pair.*`observations`"):
        read(text)
    before, after = names.split(",")
    assert read(text, observations=before, next_observations=after).observations.tolist() == [1, 2]


def test_a_cost_is_never_maximised(read):
    text = "x,u,r,cost,next_x\n0,0,5,2,1\n"
    assert read(text, cost="cost").rewards.tolist() == [-2]
    for options in ({}, {"reward": "cost"}):  # r may be a reference
        with pytest.raises(ValueError, match="`cost`"):
            read(text, **options)


def test_a_step_given_twice_is_refused(read):
    with pytest.raises(ValueError, match=r"line 2, column 'step': a step comes twice"):
        read("episode,step,x,action,reward\n0,0,1,0,0\n0,0,2,0,0\n")


def test_data_frames():
    frame = pd.DataFrame(
        {
            "obs": list(EXPECTED.observations),
            "action": pd.array([0, 2], "Int64"),
            "reward": ["1.5", "-1"],
            "next_obs": EXPECTED.next_observations.tolist(),
            "done": pd.array([False, True], "boolean"),
        },
        index=[7, 9],
    )
    assert_same(Transitions.from_frame(frame), EXPECTED)
    assert_same(Transitions.from_frame(frame.to_dict("list")), EXPECTED)
    frame.loc[9, "action"] = pd.NA
    with pytest.raises(ValueError, match=r"row 9, column 'action': .* empty"):
        Transitions.from_frame(frame)


finite = st.floats(allow_nan=False, allow_infinity=False)
batches = st.recursive(
    arrays(float, array_shapes(min_dims=0, max_side=3).map(lambda s: (3, *s)), elements=finite),
    lambda parts: (
        st.tuples(parts)
        | st.tuples(parts, parts)
        | st.dictionaries(
            st.text("aA_ 1,{'next", max_size=4) | st.just("next"), parts, min_size=1, max_size=3
        )
    ),
    max_leaves=4,
)
actions = st.sampled_from(
    [
        [0, -1, 5],
        [[0.1], [0.2], [0.3]],
        [[0, 1], [2, 3], [4, 5]],
        ["=1+1", 'a,"b', "none"],
        ["y", "n", "y"],
    ]
)


@quick
@given(batch=batches, actions=actions, rewards=arrays(float, 3, elements=finite))
def test_round_trips_are_exact(tmp_path, batch, actions, rewards):
    log = Transitions(
        batch,
        actions,
        rewards,
        map_arrays(lambda array: -array[::-1], batch),
        [0, 1, 0],
        [0, 0, 1],
        next_masks=[[1, 0], [0, 0], [1, 1]],
        next_actions=actions[::-1],
        weights=np.abs(rewards),
        episodes=[9, 2, 9],
        steps=[0, 0, 1],
    )
    log.to_csv(tmp_path / "log.csv")
    assert_same(Transitions.from_csv(tmp_path / "log.csv"), log)
    assert_same(Transitions.from_frame(log.to_frame()), log)


def test_writing_keeps_names_and_makes_no_formulas(read, tmp_path):
    read("x,action,reward,next_x\n0.5,=A1,1,2\n").to_csv(tmp_path / "out.csv")
    header, row = (tmp_path / "out.csv").read_text().splitlines()
    assert header.startswith("x,action,reward,next_x")
    assert row.startswith("0.5,'=A1,")


@pytest.mark.parametrize("labels", [["1", "go"], ["Go", "go"], ["NA", "go"]])
def test_names_that_would_not_come_back_are_not_written(tmp_path, labels):
    with pytest.raises(ValueError, match="cannot keep the action name"):
        Transitions([0, 1], labels, [0, 0], [1, 0], [0, 0]).to_csv(tmp_path / "log.csv")


def test_a_failed_write_leaves_the_earlier_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    path = tmp_path / "log.csv"
    path.write_text("earlier")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        EXPECTED.to_csv(path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("earlier", [path])


def test_limits(read, monkeypatch):
    with pytest.raises(ValueError, match="line 1: field larger than field limit"):
        read("x" * 2_000_000)
    with pytest.raises(ValueError, match="the limit is 10,000"):
        read("action,reward" + ",x" * 10_000)
    monkeypatch.setattr(csvfile, "MAX_CELLS", 13)
    with pytest.raises(ValueError, match="over 13 cells"):
        read(CLEAN)
    monkeypatch.setattr(csvfile, "MAX_BYTES", 10)
    with pytest.raises(ValueError, match="over the limit"):
        read(CLEAN)


def test_an_error_far_down_a_file_has_the_right_line(read, monkeypatch):
    monkeypatch.setattr(csvfile, "CHUNK_CELLS", 7_000)
    with pytest.raises(ValueError, match="line 10004, column 'reward'"):
        read(CLEAN + BODY * 5_000 + BODY.replace("1.5", "?"))


pieces = st.sampled_from(
    [
        *",;\t\n\r\"' #[](){}.-_0\0",
        "1e999",
        "nan",
        "next_",
        "action",
        "episode",
        "true",
        "[1 2]",
        "",
    ]
) | st.text(max_size=3)
seeds = [*SAVED_FORMS.values(), "episode,step,x,action,reward,done\n" + "\n".join(STEPS)]
seeds.append("run;time;x;u;r\n" + "".join(f"a;2026-03-01 10:00:0{t};{t};0;0\n" for t in range(3)))
seeds.append("run;time;x;u;r\n" + "".join(f"a;1:0{t};{t};0;0\n" for t in range(3)))
seeds.append(
    "obs{a}[0],obs(1),action,reward,next_obs{a}[0],next_obs(1),next_action,next_mask_0\n1,2,up,0,3,4,up,1"
)


@quick
@given(
    text=st.sampled_from(seeds),
    edits=st.lists(st.tuples(st.integers(0, 200), st.integers(0, 6), pieces), max_size=4),
)
def test_a_damaged_file_gives_a_result_or_an_error_of_ours(read, text, edits):
    for place, length, piece in edits:
        place %= len(text) + 1
        text = text[:place] + piece + text[place + length :]
    try:
        log = read(text)
    except ValueError as error:
        cause = error.__context__.__traceback__
        while cause.tb_next:
            cause = cause.tb_next
        assert "slstd_agents" in cause.tb_frame.f_code.co_filename
        assert "raise " in linecache.getline(cause.tb_frame.f_code.co_filename, cause.tb_lineno)
    else:
        assert len(log) == len(log.actions) > 0
        assert np.isfinite(as_matrix(log.next_observations)).all()


@pytest.mark.parametrize("name", ["is_truncated", "TimeLimit.truncated", "time_limit_reached"])
def test_a_time_limit_under_another_usual_name_is_not_terminal(name):
    frame = {"x": [0, 1], "a": [0, 1], "r": [1, 1], "next_x": [1, 2], "done": [1, 1], name: [1, 0]}
    assert Transitions.from_frame(frame).terminated.tolist() == [False, True]


@pytest.mark.filterwarnings("error")
def test_every_digit_is_read_with_no_deprecated_option(read):
    rewards = np.random.default_rng(0).normal(size=300).tolist()
    log = read("s,a,r,next_s\n" + "".join(f"0,0,{reward!r},0\n" for reward in rewards))
    assert log.rewards.tolist() == rewards
