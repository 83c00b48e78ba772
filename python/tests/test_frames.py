"""Data frames, and the examples that use them."""

import json
import re
import runpy
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from types import MappingProxyType

import matplotlib
import numpy
import pandas
import polars
import pyarrow
import pytest

import qstate

REPOSITORY = Path(__file__).parents[2]
MAKERS = {
    "pandas": pandas.DataFrame,
    "polars": polars.DataFrame,
    "arrow": pyarrow.Table.from_pylist,
}


def column(frame: object, name: str) -> list[object]:
    return pyarrow.table(frame)[name].to_pylist()


@pytest.mark.parametrize("library", MAKERS)
def test_a_frame_is_posted_read_back_and_replayed(
    library: str, job: str, payments: list[dict[str, object]]
) -> None:
    frame = MAKERS[library](payments)
    with qstate.start(job) as node:
        assert node.post("pay", frame).accepted == 3
        for found in [node.frame("pay", "card", library), node.scan_frame("pay", "card", library)]:
            assert type(found) is type(frame)
            assert sorted(zip(column(found, "key"), column(found, "n"), strict=True)) == [
                ("c1", 2),
                ("c2", 1),
            ]
    rows = qstate.replay(job, frame, "at", "card", events=frame)
    assert type(rows) is type(frame)
    assert column(rows, "card_n") == [None, 1, None]


@pytest.mark.parametrize("library", MAKERS)
def test_a_replay_leaves_the_labels_as_they_are(
    library: str, job: str, payments: list[dict[str, object]]
) -> None:
    label = {"card": "c1", "at": datetime(2025, 1, 2, microsecond=1), "score": 0.1, "none": None}
    labels = MAKERS[library]([label | {"card_n": 7}])
    rows = qstate.replay(job, labels, "at", "card", events=payments)
    [row] = pyarrow.table(rows).to_pylist()
    assert row.items() >= (label | {"label_card_n": 7, "card_n": 2}).items()
    assert (
        "score"
        in pyarrow.table(qstate.replay(job, labels[:0], "at", "card", events=payments)).column_names
    )


@pytest.mark.parametrize("name", [None, "id"])
def test_a_replay_keeps_the_labels_index(
    name: str | None, job: str, payments: list[dict[str, object]]
) -> None:
    labels = pandas.DataFrame(payments, index=pandas.Index([9, 4, 4], name=name))
    rows = qstate.replay(job, labels, "at", "card", events=payments)
    pandas.testing.assert_frame_equal(rows.iloc[:, :4], labels)
    assert list(rows.iloc[:, 4].fillna(0)) == [0, 1, 0]


def test_labels_that_get_nulls_are_warned_of(job: str, payments: list[dict[str, object]]) -> None:
    with pytest.warns(UserWarning, match="1 labels have no time"):
        assert len(qstate.replay(job, [*payments, {}], "at", "card", events=payments)) == 4


def test_a_scans_frame_warns_of_windows_that_it_leaves_out(node: qstate.Node) -> None:
    node.post("pay", [{"card": "x", "at": 1_700_000_000 + 3600 * it} for it in range(101)])
    with pytest.warns(UserWarning, match="older windows of 1 keys"):
        assert len(node.scan_frame("pay", "hourly", prefix="x")) == 100
    assert len(node.scan_frame("pay", "hourly", prefix="x", windows=200)) == 101


@pytest.mark.parametrize("library", MAKERS)
def test_a_scans_frame_has_floats_of_any_size(library: str) -> None:
    job = {"name": "j", "state": [{"name": "s", "key": "k", "value": "last(x)"}]}
    with qstate.start(job) as node:
        node.post("j", [{"k": "a", "x": 0.1}, {"k": "b", "x": 1e-7}])
        assert column(node.scan_frame("j", "s", library), "value") == [0.1, 1e-7]


def run(code: str, scratch: Path) -> dict[str, object]:
    (scratch / "code.py").write_text(code)
    return runpy.run_path(str(scratch / "code.py"))


@pytest.mark.parametrize("page", ["README.md", "python/README.md"])
def test_the_readmes_lines_run(
    page: str, capsys: pytest.CaptureFixture[str], tmp_path: Path
) -> None:
    run(re.findall(r"```python\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)[0], tmp_path)
    assert capsys.readouterr().out == "12.6\n"


def test_the_notebook_runs(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    matplotlib.use("Agg")
    monkeypatch.chdir(REPOSITORY / "examples/flights")
    cells = json.loads(Path("features.ipynb").read_text())["cells"]
    names = run(
        "\n".join("".join(it["source"]) for it in cells if it["cell_type"] == "code"), tmp_path
    )
    assert names["live"]["30d"]["flights"] == 38
    assert (len(names["train"]), len(names["chart"].patches)) == (len(names["labels"]), 5)


def test_numpys_and_pandass_own_values_in_a_dict_are_as_in_a_frame() -> None:
    job = {"name": "j", "state": [{"name": "s", "key": "k", "value": "last(*)"}]}
    row = {"k": 1, "nat": pandas.NaT, "na": pandas.NA, "small": numpy.float32(0.1)}
    row |= {
        "day": numpy.datetime64("2025-01-02T03:04:05", "ns"),
        "none": numpy.datetime64("NaT", "s"),
    }
    with qstate.start(job) as node:
        node.post("j", [MappingProxyType(row)])
        found = node.get("j", "s", 1).value
    assert (found["small"], found["day"]) == (Decimal("0.1"), "2025-01-02T03:04:05.000000000")
    assert [found[it] for it in ("nat", "na", "none")] == [None] * 3
