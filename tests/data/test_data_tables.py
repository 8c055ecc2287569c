"""CSV and Parquet files, as people save them."""

import csv
import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from vaml.data import read_episodes, write_csv
from vaml.data.formats import sheets, text
from vaml.errors import VamlError

LOGS = Path(__file__).parent / "logs"
HEADER = "episode,state,reward,terminated,truncated"
CLEAN = """\
episode,state_0,state_1,action,reward,terminated,truncated
1,0.5,1,0,1.5,False,False
1,0.25,2,1,-2,True,False
2,3.5,3,1,0.125,False,False
2,4.5,4,2,1000,False,True
"""


def with_index(lines):
    return "\n".join(f"{row - 1 if row else ''},{line}" for row, line in enumerate(lines.split()))


SAVED_AS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " "),
    "a huge note": CLEAN.replace("d\n", "d,note\n").replace("se\n", f"se,{'x' * 200_000}\n", 1),
    "a long note": CLEAN.replace("d\n", "d,note\n").replace("se\n", 'se,"a, b\nc"\n', 1),
    "units": CLEAN.replace("truncated\n", "truncated\n-,m,m/s2,,EUR,,\n"),
    "totals": CLEAN + "Total,8.75,10,4,999.625,,",
    "wide digits": CLEAN.replace("\n1,0.5", "\n１,０．５"),
    "brackets": CLEAN.replace("-2", "(2)"),
    "trailing minus": CLEAN.replace("-2", "2.0-"),
    "capitals": CLEAN.upper(),
    "spaced headers": CLEAN.replace("state_", "State "),
    "digits for flags": CLEAN.replace("True", "1").replace("False", "0"),
    "mixed flags": CLEAN.replace("True", "1.0").replace("False", "no"),
    "padding": CLEAN.replace(",", " , "),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,,,,\n  \n"),
    "title": "\ufeffEpisodes, by reward\n\n" + CLEAN,
    "index column": with_index(CLEAN),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "quotes": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.split()),
}


def assert_clean(episodes):
    assert episodes.observations.tolist() == [[0.5, 1], [0.25, 2], [3.5, 3], [4.5, 4]]
    assert episodes.next_observations.tolist() == [[0.25, 2], [0.25, 2], [4.5, 4], [4.5, 4]]
    assert episodes.has_next.tolist() == [True, False, True, False]
    assert episodes.actions.dtype == np.int64
    assert episodes.actions.tolist() == [0, 1, 1, 2]
    assert episodes.rewards.tolist() == [1.5, -2, 0.125, 1000]
    assert episodes.terminated.tolist() == [False, True, False, False]
    assert episodes.truncated.tolist() == [False, False, False, True]


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_way_of_saving_reads_the_same(read, form):
    assert_clean(read(SAVED_AS[form]))


@pytest.mark.parametrize("form", ["columns", "index", "lists", "partitions"])
def test_parquet_reads_like_csv(tmp_path, form):
    frame = pd.read_csv(io.StringIO(CLEAN))
    if form == "lists":
        frame["state"] = np.column_stack([frame.pop("state_0"), frame.pop("state_1")]).tolist()
    if form == "index":
        frame = frame.set_index("episode")
    partitions = ["episode"] if form == "partitions" else None
    frame.to_parquet(tmp_path / "log.parquet", partition_cols=partitions)
    assert_clean(read_episodes(tmp_path / "log.parquet"))


def test_other_names_are_mapped(read):
    lines = CLEAN.replace("state_0", "x").replace("state_1", "y").replace("reward", "Profit")
    assert_clean(read(lines, state=["x", "y"], reward="profit"))
    assert_clean(read(CLEAN.replace("state", "obs"), state="obs"))


def test_a_column_can_be_declared_absent(read):
    lines = "state,reward,done", "0,1,0", "1,2,1", "0,4,0"
    episodes = read(*lines, episode=None, terminated="done", truncated=None)
    assert episodes.returns().tolist() == [3, 4]
    assert episodes.actions is None


def test_numbered_columns_sort_by_number(read):
    names = sorted(f"state_{i}" for i in range(12))
    cells = ",".join(name.removeprefix("state_") for name in names)
    episodes = read(HEADER.replace("state", ",".join(names)), f"0,{cells},0,1,0")
    assert episodes.observations.tolist() == [list(range(12))]


@pytest.mark.parametrize(
    "states",
    [
        ["NA", "None", "007"],
        ["007", "7", "07"],
        ["1", "2", "goal"],
        ["True", "False", "né"],
        ["12e4", "1f3a"],
        [str(2**60), str(2**60 + 1)],
    ],
)
def test_labels_stay_text(read, states):
    episodes = read(HEADER, *(f"0,{state},1,0,0" for state in states))
    assert [episodes.labels[index] for index in episodes.observations] == states


def test_labels_that_look_alike_are_one_state(read):
    episodes = read(HEADER, "0,le café,1,0,0", "0, le\u00a0cafe\u0301 ,1,1,0")
    assert episodes.labels == ("le café",)


def test_labels_cover_next_states_and_actions(read):
    episodes = read(f"{HEADER},action,next_state", "0,b,1,0,0,up,a", "0,a,1,1,0,down,end")
    assert episodes.labels == ("a", "b", "end")
    assert episodes.next_observations.tolist() == [0, 2]
    assert (episodes.action_labels, episodes.actions.tolist()) == (("down", "up"), [1, 0])


def test_gaps_in_next_state_keep_states_discrete(read):
    episodes = read(f"{HEADER},next_state", "0,3,1,0,0,4.0", "0,4,1,0,0,", "0,5,1,1,0,NA")
    assert episodes.next_observations.dtype == np.int64
    assert episodes.next_observations.tolist() == [4, 5, 5]
    assert episodes.has_next.tolist() == [True, True, False]


def test_a_single_real_state_is_a_column_with_every_digit(read):
    episodes = read(HEADER, f"0,{0.1 + 0.2},{1 / 3},1,0")
    assert (episodes.observations.tolist(), episodes.rewards[0]) == ([[0.1 + 0.2]], 1 / 3)


def test_interleaved_episodes_are_separated(read):
    episodes = read(HEADER, "b,0,1,0,0", "a,10,2,0,0", "b,1,4,1,0", "a,11,8,0,0")
    assert episodes.observations.tolist() == [0, 1, 10, 11]
    assert episodes.truncated.tolist() == [False, False, False, True]
    assert episodes.returns().tolist() == [5, 10]


def test_a_reused_id_starts_another_episode(read):
    episodes = read(HEADER, "0,0,1,0,0", "0,1,2,1,0", "1,0,4,0,1", "0,0,8,0,0", "0,1,16,1,0")
    assert episodes.returns().tolist() == [3, 4, 24]


def test_a_reused_id_after_an_unflagged_stop_needs_steps(read):
    rows = ["0,0,1,0,0", "0,1,2,0,0", "1,0,4,1,0", "0,0,8,0,0", "0,1,16,1,0"]
    with pytest.raises(VamlError, match=r"line 5.*'step' column"):
        read(HEADER, *rows)
    numbered = (f"{row},{step}" for row, step in zip(rows, [0, 1, 0, 0, 1], strict=True))
    assert read(f"{HEADER},step", *numbered).returns().tolist() == [3, 4, 24]


def test_steps_put_shuffled_rows_in_order(read):
    episodes = read(f"{HEADER},step", "0,7,1,1,0,2", "0,5,1,0,0,0", "0,6,1,0,0,1")
    assert episodes.observations.tolist() == [5, 6, 7]


def test_missing_rows_truncate_the_episode_with_a_warning(read):
    with pytest.warns(UserWarning, match="first in line 2"):
        episodes = read(f"{HEADER},next_state", "0,0,1,0,0,1", "0,2,1,1,0,3")
    assert episodes.truncated.tolist() == [True, False]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([""], "empty"),
        ([HEADER], "no rows"),
        (["episode,state,terminated,truncated", "0,0,1,0"], "no column 'reward'"),
        (["episode,state,reward,done", "0,0,1,0"], "no column 'terminated'"),
        ([f"{HEADER},Reward", "0,0,1,1,0,2"], "several columns named 'reward'"),
        ([CLEAN.replace("state_1", "state_2")], "no 'state_1'"),
        ([CLEAN.replace("state_1", "state")], "both 'state' and 'state_0'"),
        ([HEADER, "0,0,1,0,0", "", "0,1,NaN,1,0"], "'reward' is 'NaN' in line 4"),
        ([HEADER, "0,0,,1,0"], "'reward' is empty or NaN in line 2"),
        ([HEADER, "0,0,inf,1,0"], "'reward' is 'inf' in line 2"),
        ([HEADER, '0,0,"1,234",1,0'], "'reward' is '1,234' in line 2"),
        ([HEADER.replace(",", ";"), "0;0;1,234;1;0"], "'reward' is '1,234' in line 2"),
        ([HEADER.replace(",", ";"), "0;0,5;1.234;1;0"], "'reward' is '1.234' in line 2"),
        ([HEADER.replace(",", ";"), "0;0;1.000;1;0"], "'reward' is '1.000' in line 2"),
        ([HEADER, '0,"0,1234",1,1,0'], "'state' is '0,1234' in line 2"),
        ([HEADER, "0,0,1,0,0", "NaN,1,1,1,0"], "'episode' is 'NaN' in line 3"),
        ([(LOGS / "stray_quotes.csv").read_text()], "quote opens in line 2"),
        ([HEADER, "0,a,1,0,0", '0,"b,1,1,0'], "quote opens in line 3"),
        ([f"{HEADER},size".replace(",", "\t"), *['0\t0\t1\t0\t0\t"'] * 4], "quote opens in line 2"),
        ([f"{HEADER},note", '0,0,1,0,0,"a\nb"', "0,0,x,1,0,"], "'x' in line 4"),
        ([HEADER, "0,0,\x1b[2J,1,0"], r"'\\x1b\[2J' in line 2"),
        (
            [HEADER, "0,wait,1,0,0", "0,wait,1,0,0", "0,WAIT,1,1,0"],
            "line 4. Other rows have 'wait'",
        ),
        ([HEADER, *(f"{i},0,1,1,0" for i in [1, 2, 3, "#REF!"])], "'episode' is '#REF!' in line 5"),
        ([HEADER, "0,0,1,2,0"], "'terminated' is '2' in line 2"),
        ([HEADER, "0,0,1,0,0", ",1,1,1,0"], "'episode' is empty or NaN in line 3"),
        ([HEADER, "0,0,1,0,0", "0,NA,1,1,0"], "'state' is 'NA' in line 3"),
        ([HEADER, "0,0.5,1,0,0", "0,O.7,1,1,0"], "'state' is 'O.7' in line 3"),
        ([HEADER, "0,[0.5 0.1],1,1,0"], "column of its own"),
        ([HEADER, "0,0,1,0,0,1"], "do not match its 5 columns"),
        ([HEADER, "0,0,1,0,0", "0,0,1,0,0,1"], "do not match its 5 columns"),
        ([HEADER, "0,0,1,0,0", "0,1,1"], "'terminated' is empty or NaN in line 3"),
        ([HEADER, "0,0,1,1,0", "0,1,1,1,0"], "Flag only last steps"),
        ([f"{HEADER},step", "0,0,1,0,0,0", "0,1,1,0,0,1", "0,1,1,0,0,1"], "repeated rows"),
    ],
)
def test_bad_tables_name_the_cause(read, lines, message):
    with pytest.raises(VamlError, match=message):
        read(*lines)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_are_named(read, encoding, tmp_path):
    with pytest.raises(VamlError, match=r"not UTF-8.*encoding="):
        read(HEADER, "0,café,1,1,0", encoding=encoding)
    assert read_episodes(tmp_path / "log.csv", encoding=encoding).labels == ("café",)


def test_a_mapping_the_wrong_way_round_is_refused(read):
    with pytest.raises(VamlError, match="'profit' is not one of ours"):
        read(CLEAN, profit="reward")


def test_written_labels_stay_text_in_a_spreadsheet(tmp_path):
    risky = ["=1+1", "+1", "-x", "@home", "007", "1/2", "1e5", "MARCH1", "TRUE", "\t=1"]
    plain = ["start", "market", "café", "a;b"]
    write_csv(pd.DataFrame({"state": risky + plain, "mean": -1.5}), tmp_path / "cells.csv")
    with (tmp_path / "cells.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)
    assert header == ["state", "mean"]
    assert rows == [[label, -1.5] for label in [f"'{label}" for label in risky] + plain]


def test_what_savetxt_writes_is_read():
    episodes = read_episodes(LOGS / "savetxt.csv")
    assert (episodes.observations.tolist(), episodes.terminated.tolist()) == ([[0.5]], [True])


def test_options_settle_what_the_file_leaves_open(read, tmp_path):
    lines = HEADER.replace(",", ";"), "0;0;1,234;1;0"
    assert read(*lines, decimal=",").rewards.tolist() == [1.234]
    assert read(*lines, thousands=",").rewards.tolist() == [1234]
    assert read(lines[0], "0;0;1.234,5;1;0", thousands=".").rewards.tolist() == [1234.5]
    assert read(HEADER, "0,12 345,1,1,0", thousands=" ").observations.tolist() == [12345]
    assert_clean(read(CLEAN.replace(",", ":"), sep=":"))
    with pytest.raises(VamlError, match="no encoding 'ansi-x'"):
        read_episodes(tmp_path / "log.csv", encoding="ansi-x")
    read(CLEAN).save(tmp_path / "log.npz")
    with pytest.raises(VamlError, match="sep= does not apply"):
        read_episodes(tmp_path / "log.npz", sep=";")


def test_the_first_decimal_comma_may_come_late(read):
    episodes = read(HEADER.replace(",", ";"), *["0;1;1;0;0"] * 12_000, "0;0,5;1;1;0")
    assert episodes.observations[-2:].tolist() == [[1], [0.5]]


def test_so_may_the_first_missing_value(read):
    header = f"{HEADER},next_state".replace(",", ";")
    episodes = read(header, *["0;0,5;1;0;0;0,5"] * 410_000, "0;0,5;1;1;0;NA")
    assert (episodes.next_observations == 0.5).all()
    assert episodes.has_next.sum() == 410_000


def test_a_parquet_folder_is_read_in_natural_order(tmp_path):
    frame = pd.DataFrame({"episode": np.repeat([0, 1], [20, 100]), "state": np.arange(120) / 2})
    frame = frame.assign(reward=1, terminated=np.isin(np.arange(120), [19, 119]))
    for part in range(12):
        frame[10 * part : 10 * part + 10].to_parquet(tmp_path / f"part-{part}.parquet")
    (tmp_path / "_SUCCESS").touch()
    episodes = read_episodes(tmp_path)
    assert episodes.returns().tolist() == [20, 100]
    assert episodes.observations.ravel().tolist() == frame["state"].tolist()


def test_a_workbooks_table_is_found_on_its_sheet(tmp_path, monkeypatch):
    frame, path = pd.read_csv(io.StringIO(CLEAN)), tmp_path / "log.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"about": ["A log"]}).to_excel(book, sheet_name="Notes")
        frame.to_excel(book, sheet_name="May", startrow=3, startcol=1)
    assert_clean(read_episodes(path))
    with pd.ExcelWriter(path, mode="a") as book:
        frame.assign(reward=[1, "x", 3, 4]).to_excel(book, sheet_name="June")
    with pytest.raises(VamlError, match="sheet=: Notes, May, June"):
        read_episodes(path)
    with pytest.raises(VamlError, match="'reward' is 'x' in row 3"):
        read_episodes(path, sheet="June")
    monkeypatch.setattr(sheets, "MAX_CELLS", 20)
    with pytest.raises(VamlError, match="limit for a workbook"):
        read_episodes(path, sheet="May")


def test_text_has_limits(read, tmp_path, monkeypatch):
    with pytest.raises(VamlError, match="limit is 100,000"):
        read(HEADER + "," * 100_000)
    monkeypatch.setattr(text, "MAX_UNPACKED", 10_000)
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(CLEAN.encode() * 1000))
    with pytest.raises(VamlError, match="unpacks to more than the limit"):
        read_episodes(tmp_path / "log.csv.gz")
    monkeypatch.setattr(text, "MAX_LINE", 100)
    with pytest.raises(VamlError, match="line is longer than the limit"):
        read(CLEAN + "x" * 200)
