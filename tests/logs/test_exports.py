"""A historian's export: one recording, broken by gaps, manual mode and bad cells."""

import pickle

import numpy as np
import pandas as pd
import pytest

from slstd_agents.logs import Transitions

ROWS = 30
OPTIONS = {"observations": ["SP", "PV"], "action": "OP", "cost": "(SP - PV)**2"}


def export(start="2026-03-02 23:59", step="5s", rows=ROWS, zone=None):
    """PV is the row's number, so a result shows which rows were joined."""
    count = np.arange(rows)
    stamps = pd.date_range(start, periods=rows, freq=step, tz=zone)
    columns = {"SP [degC]": 50.5, "PV [degC]": count, "OP [%]": count**2 / 8, "Mode": "AUTO"}
    return pd.DataFrame({"Timestamp": stamps, **columns})


def changed(table, name, cells):
    table = table.astype({name: object})
    for row, cell in cells.items():
        table.loc[row, name] = cell
    return table


@pytest.fixture(params=["csv", "frame"])
def read(request, tmp_path):
    def read(table, **options):
        if request.param == "frame":
            return Transitions.from_frame(table, **OPTIONS | options)
        table.to_csv(tmp_path / "log.csv", index=False)
        return Transitions.from_csv(tmp_path / "log.csv", **OPTIONS | options)

    return read


def assert_joins(log, without=(), rows=ROWS):
    """Each row is joined to the next, but for those that touch a row that it is `without`."""
    kept = [row for row in range(rows - 1) if not {row, row + 1} & set(without)]
    assert log.observations[:, 1].tolist() == kept
    assert (log.next_observations[:, 1] - 1).tolist() == kept
    assert log.rewards.tolist() == [-((50.5 - row) ** 2) for row in kept]
    goes_on = (np.diff(kept) == 1).tolist()
    assert ((np.diff(log.steps) == 1) & (np.diff(log.episodes) == 0)).tolist() == goes_on
    assert (~log.truncated).tolist() == [*goes_on, False]
    assert log.steps[0] == 0 and not log.terminated.any()


def test_a_time_column_alone_is_one_recording(read):
    log = read(export())
    assert_joins(log)
    assert read(export(), observations=None).observation_names == ("SP [degC]", "PV [degC]")
    for each in (log, log[3:9], log.infer_task().transitions, pickle.loads(pickle.dumps(log))):
        assert (each.is_time_series, each.sample_time) == (True, 5)
    again = Transitions.from_frame(log.to_frame())
    assert (again.is_time_series, again.sample_time) == (False, None)


def test_each_kind_of_break_is_counted(read):
    table = changed(export(), "Mode", {0: "MAN", 10: "Manual", 11: "IMAN", 12: "Cas", 28: None})
    table = changed(table, "PV [degC]", {15: "Bad", 16: "#N/A", 17: np.inf})
    table = changed(table, "OP [%]", {20: "I/O Timeout", 23: None})
    log = read(table.drop([4, 5]))
    assert_joins(log, [0, 4, 5, 10, 11, 15, 16, 17, 20, 23, 28])
    reading = dict(log.reading)
    assert reading["gaps in time"] == "1, the longest 15 s"
    assert reading["manual mode"] == "2 stretches, 3 rows"
    assert reading["bad cells"].startswith("6 (empty or N/A: 3, Bad: 1, inf: 1, I/O Timeout: 1)")
    assert "manual mode" in str(log.infer_task())
    moves = read(table.drop([4, 5]), cost="diff(PV)")
    assert moves.observations[:, 1].tolist() == [2, 7, 8, 13, 25, 26]
    assert (moves.rewards == -1).all()


def test_a_sensor_that_starts_with_a_long_fault_is_still_found(read):
    table = changed(export(rows=300), "PV [degC]", dict.fromkeys(range(200), "Comm Fail"))
    assert_joins(read(table, observations=None), range(200), 300)


def test_faults_in_other_columns_break_nothing(read):
    table = export().assign(Flow=1.5, **{"Flow quality": "Bad", "Pump": np.arange(ROWS) // 20})
    assert_joins(read(changed(table, "Flow", {3: "Bad"})))


@pytest.mark.parametrize(
    ("name", "cells", "message"),
    [
        ("PV [degC]", {3: "1,234"}, "`decimal`"),
        ("PV [degC]", {3: "12 degC"}, "expected a finite number; found '12 degC'"),
        ("PV [degC]", dict.fromkeys(range(ROWS), "Bad"), "no cell in this column"),
        ("SP [degC]", dict.fromkeys(range(3, ROWS)), "most cells in this column are empty"),
        ("PV [degC]", dict.fromkeys(range(0, ROWS, 2), "Bad"), "No row is followed.*Bad: 15"),
        ("Mode", {3: "PROG"}, "cannot tell whether this mode is manual.*mode=False.*'PROG'"),
        ("Timestamp", {3: "noon"}, "expected a time"),
    ],
)
def test_what_is_no_fault_of_the_plant_is_an_error(read, name, cells, message):
    with pytest.raises(ValueError, match=message):
        read(changed(export(), name, cells))


def test_a_named_action_may_be_bad_too(read):
    table = export().assign(**{"OP [%]": ["On", "Off"] * 15})
    log = read(changed(table, "OP [%]", {7: "Bad", 12: None}))
    assert_joins(log, [7, 12])
    assert log.action_labels == ("Off", "On")


@pytest.mark.parametrize(
    ("name", "auto", "manual", "option"),
    [
        ("TIC101.MODE", "RCAS", "O/S", None),
        ("Auto/Man", "A", "M", None),
        ("In auto", True, False, None),
        ("Manual", 0, 1, None),
        ("State", "auto", "hand", "state"),
        ("Mode", 2, 0, "Mode=1,2"),
        ("Betrieb", "Regeln", "Hand", "Betrieb=regeln"),
    ],
)
def test_modes(read, name, auto, manual, option):
    table = changed(export().drop(columns="Mode").assign(**{name: auto}), name, {8: manual})
    assert_joins(read(table, mode=option), [8])
    assert_joins(read(table, mode=False, terminated=False))


def test_only_this_loop_s_mode_counts(read):
    table = changed(export(), "Mode", {8: "MAN"}).assign(**{"FIC2.MODE": ["MAN", "AUTO"] * 15})
    table = table.rename(columns={"Mode": "TIC1.MODE", "OP [%]": "TIC1.OP"})
    assert_joins(read(table, action="TIC1.OP"), [8])


def test_a_test_wholly_in_manual_is_kept(read):
    assert_joins(read(export().assign(Mode="MAN")))
    with pytest.raises(ValueError, match="No row of 'Mode' is automatic"):
        read(export().assign(Mode="MAN"), mode="Mode")


def test_in_a_log_of_episodes_a_mode_may_be_anything(read):
    table = export().assign(run=0, Mode=np.arange(ROWS) % 3, quality=["good", "bad"] * 15)
    log = read(table, observations=None)
    assert (len(log), log.observation_names[-1]) == (ROWS - 1, "Mode")


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("PV Quality", "Good", "Bad: sensor failure"),
        ("PV (Status)", "OK", "Uncertain"),
        ("PV_Q", 192, 24),
        ("Quality", "Good", "Questionable"),
    ],
)
def test_quality_columns(read, name, good, bad):
    log = read(changed(export().assign(**{name: good}), name, {8: bad}), observations=None)
    assert_joins(log, [8])
    assert (dict(log.reading)["bad quality"], len(log.observation_names)) == ("1 row", 2)


def test_a_quality_after_each_value(read):
    table = export()
    for place, row in ((3, 8), (2, 20)):
        table.insert(place, "Quality", np.where(table.index == row, 0, 192), allow_duplicates=True)
    assert_joins(read(table), [8, 20])


def test_repeated_stamps(read):
    table = export()
    log = read(pd.concat([table[:20], table[10:]]))
    assert_joins(log)
    assert dict(log.reading)["repeated stamps"] == "10, all copies"
    assert_joins(read(pd.concat([table, table[8:9].assign(**{"OP [%]": 99})])), [8])
    with pytest.raises(ValueError, match="a step comes twice"):
        read(table.assign(Timestamp=table.Timestamp.dt.floor("min")))
    with pytest.raises(ValueError, match="a step comes twice"):
        read(table.assign(Timestamp=np.arange(ROWS) % 10))


def test_jitter_is_no_gap_but_a_row_between_steps_is(read):
    table = export(rows=300)
    jitter = pd.to_timedelta(np.random.default_rng(0).integers(-900, 900, 300), "ms")
    log = read(table.assign(Timestamp=table.Timestamp + jitter))
    assert_joins(log, rows=300)
    assert log.sample_time == pytest.approx(5, abs=0.01)
    early = changed(export(), "Timestamp", {8: table.Timestamp[7] + pd.Timedelta("1s")})
    assert_joins(read(early), [8])


@pytest.mark.parametrize("direction", [1, -1])
def test_daylight_saving(read, direction):
    autumn = export("2026-10-25 00:00", "10min", zone="Europe/Berlin")[::direction]
    assert_joins(read(autumn))
    log = read(autumn.assign(Timestamp=autumn.Timestamp.dt.tz_localize(None)))
    assert_joins(log)
    assert dict(log.reading)["clock put back"] == "1 time, by an hour"
    spring = export("2026-03-29 00:00", "10min", zone="Europe/Berlin")[::direction]
    assert_joins(read(spring))
    assert len(read(spring.assign(Timestamp=spring.Timestamp.dt.tz_localize(None)))) == ROWS - 2


def test_exports_that_overlap_by_an_hour_are_no_change_of_the_clock(read):
    table = export(step="10min")
    assert_joins(read(pd.concat([table[:20], table[14:]])))


@pytest.mark.parametrize(
    "style",
    [
        "%m/%d/%Y %I:%M:%S %p",
        "%d/%m/%y %H:%M:%S",
        "%d-%b-%y %H:%M:%S.%f",
        "%Y/%m/%d %I:%M:%S %p",
        "%Y-%m-%d %H:%M:%S CET",
        "%a %b %d %H:%M:%S %Y",
        "%H:%M:%S",
    ],
)
def test_stamps_across_midnight(read, style):
    table = export()
    log = read(table.assign(Timestamp=table.Timestamp.dt.strftime(style)))
    assert_joins(log)
    assert log.sample_time == 5


def test_other_ways_to_give_the_time(read):
    table = export()
    stamps = table.pop("Timestamp")
    short = stamps.dt.strftime("%d.%m.%Y %H:%M:%S").str.removesuffix(" 00:00:00")
    for columns, seconds in [
        ({"Date": stamps.dt.strftime("%d.%m.%Y"), "Time": stamps.dt.strftime("%H:%M:%S")}, 5),
        ({"Zeitstempel": short}, 5),
        ({"DateTime": stamps}, 5),
        ({"time_ms": table.index * 20}, 0.02),
        ({"Time [min]": table.index}, 60),
        ({"k": table.index}, None),
    ]:
        log = read(table.assign(**columns), observations=None)
        assert_joins(log)
        assert (log.sample_time, len(log.observation_names)) == (seconds, 2)


def test_a_frame_s_index_may_be_the_time():
    table = export().set_index("Timestamp")
    for frame in (table, table.rename_axis(None), table.convert_dtypes()):
        assert_joins(Transitions.from_frame(frame, **OPTIONS))


def test_an_end_is_kept_among_faults_and_copies(read):
    table = changed(export().assign(terminated=0), "terminated", {5: 1, 9: "Bad", 14: 1})
    table = changed(table, "PV [degC]", {14: "Bad"})
    log = read(pd.concat([table, table[:3]]), cost="diff(PV)")
    assert log.observations[:9, 1].tolist() == [1, 2, 3, 4, 5, 7, 11, 12, 16]
    assert log.episodes[:9].tolist() == [0] * 5 + [1] * 3 + [2]
    assert np.flatnonzero(log.terminated).tolist() == [4]


def test_titles_units_and_a_footer(tmp_path):
    header, body = export().to_csv(index=False, sep=";", decimal=",").split("\n", 1)
    title = "Trend of OP;from;Monday;to;Tuesday;by;the;historian"
    units = ";degC;degC;%;\nTime;Set point;Outlet;Valve;\n"
    footer = "Average;50,5;14,5;35;\nEnd of report;;;;\n"
    (tmp_path / "log.csv").write_text(f"{title}\n{header}\n{units}{body}{footer}")
    assert_joins(Transitions.from_csv(tmp_path / "log.csv", **OPTIONS))


def test_a_table_with_next_states_has_a_mode_only_on_request():
    table = {"x": [1, 2], "u": [0, 1], "r": [3, 4], "next_x": [2, 3], "mode": ["MAN", "AUTO"]}
    assert Transitions.from_frame(table).rewards.tolist() == [3, 4]
    assert Transitions.from_frame(table, mode="mode").rewards.tolist() == [4]
