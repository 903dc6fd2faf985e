import errno
from pathlib import Path

import pandas as pd
import pytest

from dreamr_bids import __version__
from dreamr_bids.derivatives.store import (
    Output,
    Provenance,
    Sidecar,
    fingerprint,
    read_current,
    write,
)
from dreamr_bids.derivatives.tables import as_text, format_table, read_frame


def result(folder, text="1", inputs=("x",)):
    last = Provenance(fingerprint=fingerprint(inputs))
    return [Output(folder / "a.tsv", text, Sidecar()), Output(folder / "b.tsv", "2", last)]


def current(folder, inputs=("x",), **options):
    return read_current(folder / "b.tsv", Provenance, inputs, **options)


def test_a_result_is_current_for_its_own_inputs_and_release(tmp_path, monkeypatch):
    write(result(tmp_path), tmp_path)
    assert (current(tmp_path).files, current(tmp_path).version) == (("a.tsv", "b.tsv"), __version__)
    assert current(tmp_path, ("y",)) is None
    monkeypatch.setattr("dreamr_bids.derivatives.store.__version__", "99")
    assert current(tmp_path) is None
    assert current(tmp_path, any_release=True)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("a.tsv", Path.unlink),
        ("a.tsv", lambda path: path.write_text("7")),
        ("b.tsv", lambda path: path.write_text("")),
        ("b.json", Path.unlink),
        ("b.json", lambda path: path.write_bytes(path.read_bytes()[:-9])),
        ("b.json", lambda path: path.write_text("[]")),
    ],
)
def test_a_damaged_result_is_not_current(tmp_path, name, damage):
    write(result(tmp_path), tmp_path)
    damage(tmp_path / name)
    assert current(tmp_path) is None


def test_a_write_that_fails_leaves_the_earlier_result_whole(tmp_path):
    def failing():
        yield result(tmp_path, "9")[0]
        raise OSError(errno.ENOSPC, "full")

    write(result(tmp_path), tmp_path)
    with pytest.raises(OSError, match="full"):
        write(failing(), tmp_path)
    assert current(tmp_path)
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.parametrize("name", ["=1", "'=1", "'a", "NA", "007", 'a "b"', "-"])
def test_a_name_comes_back_as_text(tmp_path, name):
    write([Output(tmp_path / "t.tsv", format_table(pd.DataFrame({"name": [name]})))], tmp_path)
    [found] = read_frame(tmp_path / "t.tsv", ["name"])["name"]
    assert as_text(found) == as_text(name)
    assert found == name or name == "'=1"
