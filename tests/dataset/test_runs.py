import json
import os
import pickle

import nibabel as nb
import numpy as np
import pytest

from dreamr_bids.dataset.layout import locate_dataset
from dreamr_bids.dataset.runs import Query, find_runs, read_run
from dreamr_bids.errors import InputError

MNI, FSL = "MNI152NLin2009cAsym", "MNI152NLin6Asym"
TR = {"RepetitionTime": 2}


def find(root, **query):
    return find_runs(locate_dataset(root), Query(**query))


def names(root, **query):
    return [run.name.split("_space")[0] for run in find(root, **query).runs]


@pytest.fixture
def listing(shared, tree):
    """A real output tree with empty files, whose TR only the raw data set gives."""

    def write(start):
        [path] = (shared / "data/fmriprep/listings").glob(f"{start}*")
        lines = [line for line in path.read_text().split() if "." in line.rpartition("/")[2]]
        files = {name: "{}" if name.endswith(".json") else "" for name in lines}
        generator = "xcp_d" if start.startswith("xcpd") else "fMRIPrep"
        files["dataset_description.json"] = {"GeneratedBy": [{"Name": generator}]}
        tree(files, "derivatives/pipeline")
        return tree({"participants.tsv": "", "bold.json": TR})

    return write


@pytest.mark.parametrize(
    ("start", "atlas", "space", "count", "first"),
    [
        ("fmriprep-1.x", None, None, 10, f"task-highspeed_rec-prenorm_run-01_space-{MNI}"),
        ("fmriprep-1.x", None, "fsaverage", 10, "run-01_space-fsaverage"),
        ("fmriprep-20.2", None, None, 6, f"run-1_space-{MNI}_res-2"),
        ("fmriprep-20.2", None, "fsaverage5", 6, "run-1_space-fsaverage5"),
        ("fmriprep-22", None, None, 4, f"ses-01_task-rest_run-1_space-{MNI}_res-2"),
        ("fmriprep-22", "a.dlabel.nii", None, 4, "run-1_space-fsLR_den-91k"),
        ("fmriprep-25", None, None, 2, f"dir-AP_run-01_part-mag_space-{FSL}_res-2"),
        ("fmriprep-25", "a.dlabel.nii", None, 2, "dir-AP_run-01_space-fsLR_den-91k"),
        ("fmriprep-ci", None, None, 2, "run-01_space-fsaverage5"),
        ("nibabies", "tpl-MNIInfant+1_dseg.nii", None, 1, "run-001_space-MNIInfant_cohort-1"),
        ("nibabies", "tpl-MNIInfant_cohort-1_dseg.nii", "MNIInfant+1", 1, "cohort-1"),
        ("nibabies", "tpl-MNIInfant+1_dseg.nii", "MNIInfant:cohort-1", 1, "cohort-1"),
    ],
)
def test_real_listings_resolve_to_their_runs(listing, tree, start, atlas, space, count, first):
    found = find(listing(start), atlas=atlas and str(tree([atlas]) / atlas), space=space)
    assert (len(found.runs), found.failures) == (count, {})
    assert found.runs[0].name.endswith(first)
    assert len({run.confounds for run in found.runs} - {None}) == count
    assert found.notes[-1].startswith(f"Using the runs in {found.runs[0].space}")
    for run in found.runs:
        assert len(run.files) == (2 if run.kind == "gifti" else 1)
        if run.kind == "nifti":
            assert run.mask.name == f"{run.name}_desc-brain_mask.nii.gz"
            assert run.files[0].name == f"{run.name}_desc-preproc_bold.nii.gz"


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ("fmriprep-23", "--level full"),
        ("nibabies", r"in MNIInfant\+1 .*--atlas.*--output-spaces"),
        ("xcpd-ci_ds001419_nifti", "rerun XCP-D with --atlases"),
        ("xcpd-ci_ds001419_cifti", "--atlas 4S156Parcels or 4S256Parcels"),
    ],
)
def test_real_listings_that_need_the_user(listing, start, message):
    with pytest.raises(InputError, match=message):
        find(listing(start))


def test_xcpd_runs_are_not_used_again_as_their_concatenation(listing):
    found = find(listing("xcpd-ci_ds001419_cifti"), atlas="4S256Parcels")
    assert [run.name for run in found.runs] == [
        f"sub-01_task-imagery_run-0{number}_space-fsLR" for number in (1, 2)
    ]
    assert found.runs[1].outliers.name == "sub-01_task-imagery_run-02_outliers.tsv"


def test_aroma_images_are_used_only_for_their_strategy(listing):
    [run, *_] = find(listing("fmriprep-22"), denoise="ica_aroma").runs
    assert "smoothAROMAnonaggr" in run.files[0].name


@pytest.mark.parametrize(
    ("version", "bold", "timing"),
    [
        ("v22*", "sub-23638_ses-01_task-rest_run-1_space-fsLR_den-91k", (2.5, 0)),
        ("v25*", "sub-24053_ses-1_task-rat_dir-PA_run-01_space-fsLR_den-91k", (1.761, 0.798)),
    ],
)
def test_timing_from_real_sidecars(shared, tree, version, bold, timing):
    sidecars = (shared / "data/fmriprep/confounds").glob(f"{version}/sub-*.json")
    folder = tree({path.name: path.read_bytes() for path in sidecars})
    tree([name := f"{bold}_bold.dtseries.nii"])
    run = read_run(folder / name, None, None)
    assert (run.tr, run.start_time, run.kind, run.name) == (*timing, "cifti", bold)


def test_runs_are_plain_data(fmriprep):
    root = fmriprep("sub-s060_ses-a_task-rest_run-01")
    [run] = find(root, participants=["sub-s060"]).runs
    assert (run.subject, run.session, run.task, run.space) == ("s060", "a", "rest", MNI)
    assert pickle.loads(pickle.dumps(run)) == run == read_run(run.files[0], run.mask, run.confounds)
    assert len(run.sources) == 4


def test_files_are_matched_across_padding_echo_and_part(tree):
    start = "sub-01/func/sub-01_task-a"
    root = tree(
        {
            f"{start}_run-01_echo-1_part-mag_space-{MNI}_desc-preproc_bold.nii.gz": "",
            f"{start}_run-01_echo-1_part-phase_space-{MNI}_desc-preproc_bold.nii.gz": "",
            f"{start}_run-1_desc-confounds_regressors.tsv": "",
            f"{start}_run-10_desc-confounds_regressors.json": "",
            "task-a_bold.json": TR,
        }
    )
    [run] = find(root).runs
    assert run.name == f"sub-01_task-a_run-01_echo-1_part-mag_space-{MNI}"
    assert run.confounds.name == "sub-01_task-a_run-1_desc-confounds_regressors.tsv"


@pytest.mark.parametrize(
    ("lost", "message"),
    [("*confounds*", "no confounds table"), ("*bold.nii.gz", "no data in"), ("*.json", "Repet")],
)
def test_a_half_finished_run_fails_alone(fmriprep, lost, message):
    root = fmriprep("sub-01_task-a", "sub-02_task-a")
    next(root.glob(f"sub-02/func/{lost}")).unlink()
    found = find(root)
    [(name, reason)] = found.failures.items()
    assert [run.subject for run in found.runs] == ["01"]
    assert name.startswith("sub-02_task-a")
    assert message in reason


def test_no_confounds_at_all(fmriprep):
    root = fmriprep("sub-01_task-a")
    next(root.rglob("*confounds*")).unlink()
    with pytest.raises(InputError, match="--level full"):
        find(root)
    assert find(root, denoise="none").runs[0].confounds is None


def test_one_hemisphere_is_not_enough(tree):
    bold = "sub-01/func/sub-01_task-a_hemi-L_space-fsaverage5_bold.func.gii"
    with pytest.raises(InputError, match="each hemisphere"):
        find(tree([bold]), denoise="none")


def test_dangling_links_matter_only_when_selected(fmriprep):
    root = fmriprep("sub-01_task-a", "sub-02_task-a")
    sidecar = next(root.glob("sub-02/func/*.json"))
    sidecar.unlink()
    sidecar.symlink_to("annex/absent")
    assert find(root, participants=["01"]).failures == {}
    assert "datalad get" in find(root).failures[f"sub-02_task-a_space-{MNI}"]


def test_only_the_requested_participant_is_walked(fmriprep, monkeypatch):
    dataset = locate_dataset(fmriprep("sub-01_task-a", "sub-02_task-a", "sub-03_task-a"))
    walked, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: walked.append(path) or scandir(path))
    find_runs(dataset, Query(participants=["02"]))
    assert walked == [dataset.derivatives / "sub-02", dataset.derivatives / "sub-02/func"]


def test_sessions_and_tasks_are_selected(fmriprep):
    root = fmriprep("sub-01_ses-1_task-a", "sub-01_ses-2_task-b", "sub-02_ses-1_task-b")
    assert names(root, sessions=["ses-1"], tasks=["b"]) == ["sub-02_ses-1_task-b"]
    assert names(root, participants=["02"], sessions=["1", "2"]) == ["sub-02_ses-1_task-b"]
    for wrong in ({"participants": ["1"]}, {"sessions": ["1", "3"]}, {"tasks": ["c"]}):
        with pytest.raises(InputError, match=r"no participant 1|session 3|task c"):
            find(root, **wrong)


def test_the_space_follows_the_atlas(fmriprep, tree):
    root = fmriprep("sub-01_task-a", spaces=["T1w", f"{FSL}_res-1", f"{FSL}_res-2", MNI])
    atlas = str(tree([name := f"tpl-{FSL}_atlas-A_dseg.nii.gz"]) / name)
    assert find(root).runs[0].space == MNI
    assert find(root, atlas=atlas).runs[0].name.endswith(f"{FSL}_res-2")
    assert find(root, space=f"{FSL}:res-01").runs[0].name.endswith(f"{FSL}_res-1")
    with pytest.raises(InputError, match=f"in {MNI} .*fits {FSL}"):
        find(root, atlas=atlas, space=MNI)
    with pytest.raises(InputError, match="No run is in --space fsLR; choose from"):
        find(root, space="fsLR")


def test_an_atlas_that_names_no_space(fmriprep, tmp_path):
    def atlas(shape):
        nb.Nifti1Image(np.zeros(shape, np.uint8), np.eye(4)).to_filename(tmp_path / "mine.nii")
        return str(tmp_path / "mine.nii")

    root = fmriprep("sub-01_task-a", spaces=["T1w", MNI])
    with pytest.raises(InputError, match=f"fits {FSL}"):
        find(root, atlas=atlas((91, 109, 91)))
    assert find(root, atlas=atlas((91, 109, 91)), space=MNI).runs[0].space == MNI
    assert find(root, atlas=atlas((4, 4, 4))).runs[0].space == MNI
    fmriprep("sub-01_task-a", spaces=[FSL])
    with pytest.raises(InputError, match="does not say which space"):
        find(root, atlas=atlas((4, 4, 4)))


@pytest.mark.parametrize(
    ("bold", "expected"),
    [
        ({"acquisition": None, "datatype": "func"}, ["run-01", "run-02"]),
        ({"acquisition": "<Query.ANY: 2>"}, ["acq-mb_run-01"]),
        ({"acquisition": "*"}, ["acq-mb_run-01"]),
        ({"run": [2, 3]}, ["run-02"]),
        ({"run": "1", "space": FSL}, ["acq-mb_run-01", "run-01"]),
    ],
)
def test_filter_file(fmriprep, tree, bold, expected):
    scans = [f"sub-01_task-a_{end}" for end in ("run-01", "run-02", "acq-mb_run-01")]
    root = fmriprep(*scans, spaces=[MNI, FSL])
    path = tree({"filter.json": "\ufeff" + json.dumps({"bold": bold, "t1w": {}})}) / "filter.json"
    found = find(root, filter_file=path)
    space = bold.get("space", MNI)
    assert [run.name for run in found.runs] == [
        f"sub-01_task-a_{e}_space-{space}" for e in expected
    ]
    assert found.failures == {}


@pytest.mark.parametrize(
    ("content", "message"),
    [({"task": "a"}, '"bold"'), ({"bold": {"acq": "x"}}, "not an entity"), ("{", "not valid JSON")],
)
def test_a_wrong_filter_file(fmriprep, tree, content, message):
    with pytest.raises(InputError, match=message):
        find(fmriprep("sub-01_task-a"), filter_file=tree({"f.json": content}) / "f.json")


@pytest.mark.parametrize(
    "ending", ["atlas-X", "seg-X_stat-mean", "atlas-X_stat-mean", "seg-X_desc-denoiseSimple"]
)
def test_time_series_names_and_their_tr(tree, ending):
    start = "sub-01/func/sub-01_task-a"
    root = tree([f"{start}_space-{FSL}_{ending}_timeseries.tsv"], "derivatives/post")
    with pytest.raises(InputError, match="No sidecar gives the RepetitionTime"):
        find(root)
    tree({"participants.tsv": "", "task-a_bold.json": {"RepetitionTime": 3}})
    [run] = find(root).runs
    assert (run.name, run.kind, run.tr) == (f"sub-01_task-a_space-{FSL}", "tsv", 3)
    tree({f"{start}_desc-denoised_bold.json": TR | {"StartTime": 1}}, "derivatives/post")
    tree({f"{start}_space-{FSL}_{ending}_timeseries.json": TR}, "derivatives/post")
    [run] = find(root).runs
    assert (run.tr, run.start_time) == (2, 1)


def test_giga_connectome(tree):
    start, files = "sub-1/func/sub-1_task-a", {}
    for desc, cut in (("denoiseSimple", 0), ("denoiseScrubbing", 12)):
        files[f"{start}_seg-Schaefer2018100Parcels7Networks_desc-{desc}_timeseries.tsv"] = ""
        files[f"{start}_desc-{desc}_timeseries.json"] = {
            "SamplingFrequency": 0.5,
            "NumberOfVolumesDiscardedByMotionScrubbing": cut,
            "NumberOfVolumesDiscardedByNonsteadyStatesDetector": 3,
            "MeanFramewiseDisplacement": 0.1,
        }
        files[desc] = {"bold": {"desc": desc}}
    root = tree(files)
    [run] = find(root, atlas="Schaefer100", filter_file=root / "denoiseSimple").runs
    assert (run.tr, run.discarded, run.mean_fd) == (2, 3, 0.1)
    with pytest.raises(InputError, match="several versions"):
        find(root)
    with pytest.raises(InputError, match="12 frames were cut out"):
        find(root, filter_file=root / "denoiseScrubbing")


@pytest.mark.parametrize("tr", [1500, 0, "2 s", None])
def test_an_impossible_tr(fmriprep, tr):
    root = fmriprep("sub-01_task-a")
    next(root.rglob("*bold.json")).write_text(json.dumps({"RepetitionTime": tr}))
    with pytest.raises(InputError, match="RepetitionTime is"):
        find(root)
