import pytest

from dreamr_bids.dataset.samples import Sample, SampleTable, read_samples
from dreamr_bids.errors import InputError

ROWS = [
    Sample("sub-NA_task-null", "NA", "sub-NA", "sub-NA", "null", 0.0, 2.0, {"site": "a b"}),
    Sample("sub-02_task-go", "02", "f1", "f1", "Go", 0.1 + 0.2, 0.0, {"site": None}),
    Sample("sub-02_task-go", "02", "f1", "f1", "go", 4.0, 1.5, {"site": None}),
    Sample("sub-02_task-go", "02", "f1", "f1", None, 9.0, 1.0, {"site": None}),
    Sample("sub-03_task-a", "03", "x", "x/sub-03", None, covariates={"site": "x"}),
]


def test_the_table_comes_back_as_it_was_written(tmp_path):
    path = SampleTable(ROWS).write(tmp_path / "samples.tsv")
    assert list(read_samples(path, ["Go", "go", "null"]).rows) == ROWS


def test_a_table_by_hand_needs_a_run_and_a_target(tmp_path):
    (path := tmp_path / "samples.csv").write_text(
        "My samples\n\nRUN, Target\nsub-1_task-a, M\nsub-2_task-a,NA"
    )
    table = read_samples(path, ["f", "m"])
    assert table.rows == (
        Sample("sub-1_task-a", "1", "1", "1", "m"),
        Sample("sub-2_task-a", "2", "2", "2"),
    )
    assert table.of_run("sub-3_task-a") == [Sample("sub-3_task-a", "3", "3", "3")]


def test_participants_keep_their_ids_as_groups(tmp_path):
    rows = [Sample(f"sub-{each}_task-a", each, each, each) for each in ("1", "01", "NA", "a", "A")]
    assert list(read_samples(SampleTable(rows).write(tmp_path / "samples.tsv")).rows) == rows


def test_a_family_stays_together_however_it_is_typed(tmp_path):
    rows = ["sub-1_task-a,x,fam,NYU", "sub-2_task-a,x,Fam ,nyu", "sub-3_task-a,y,fam,NYU"]
    rows += ["sub-4_task-a,y,5,UM", "sub-5_task-a,y,,UM", "sub-6_task-a,y,5.0,UM"]
    (path := tmp_path / "samples.csv").write_text("\n".join(["run,target,group,Site ID", *rows]))
    table = read_samples(path)
    assert [row.group for row in table.rows] == ["fam", "fam", "fam", "5", "sub-5", "5"]
    assert [row.covariates["site"] for row in table.rows] == ["NYU"] * 3 + ["UM"] * 3
    assert table.of_run("sub-2_task-unlisted") == [Sample("sub-2_task-unlisted", "2", "fam", "fam")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("run\tlabel\nsub-1_task-a\ta", "no column target"),
        ("run\ttarget\n1\ta", "1 is not the name of a run"),
        ("run\ttarget\tonset\nsub-1_task-a\ta\tsoon", "'soon' under onset"),
        ("run\ttarget\tonset\nsub-1_task-a\ta\t1\nsub-2_task-a\ta\t", "sub-2_task-a has no onset"),
        ("run\ttarget\nsub-1_task-a\ta\nsub-1_task-a\tb", "sub-1_task-a both a and b"),
        ("run\ttarget\tgroup\nsub-1_task-a\ta\tx\nsub-1_task-b\ta\ty", "sub-1 in both x and y"),
    ],
)
def test_an_unclear_table_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "samples.tsv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_samples(tmp_path / "samples.tsv", ["a", "b"])


def test_families_are_the_groups_where_none_are_given(tmp_path):
    (path := tmp_path / "samples.csv").write_text("run,target,Family ID\nsub-1,x,f\nsub-2,y,f")
    assert [(row.group, row.covariates) for row in read_samples(path).rows] == [("f", {})] * 2


def test_a_misspelt_run_is_told_from_one_that_is_absent_or_unlisted():
    table = SampleTable(Sample(f"sub-{n}_run-1", str(n), "g", "g", "x") for n in (1, 2))
    table.check_names(["sub-1_run-1", "sub-1_run-2", "sub-3_run-1"])
    for runs in (["sub-1_run-1", "sub-2_run-01"], ["sub-1_run-1", "sub-02_run-1"], ["sub-9_run-1"]):
        with pytest.raises(InputError, match=f"no row for {runs[-1]};"):
            table.check_names(runs)
