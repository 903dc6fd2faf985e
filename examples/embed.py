"""python examples/embed.py FMRIPREP_DIR MODEL OUT_DIR LABEL [--plugin MultiProc]"""

import sys
import tempfile
from pathlib import Path

from nipype import Function, Node, SelectFiles, Workflow

from dreamr_bids.workflows import init_dreamr_wf

FILES = {
    "bold": "sub-{label}/func/*_space-MNI152NLin2009cAsym_*desc-preproc_bold.nii.gz",
    "mask": "sub-{label}/func/*_space-MNI152NLin2009cAsym_*desc-brain_mask.nii.gz",
    "confounds": "sub-{label}/func/*_desc-confounds_timeseries.tsv",
}


def stop_on(failures: dict[str, str]) -> None:
    if failures:
        raise RuntimeError(f"dreamr failed on {failures}")


def main(arguments: list[str]) -> None:
    fmriprep, model, out_dir, label, *plugin = arguments
    # This node stands in for the host's preprocessing.
    preprocess = Node(SelectFiles(FILES, base_directory=Path(fmriprep).absolute()), "preprocess")
    preprocess.inputs.label = label
    dreamr_wf = init_dreamr_wf(model, out_dir)
    check = Node(Function(function=stop_on), "check")

    host = Workflow("host")
    host.connect([(preprocess, dreamr_wf, [(name, f"inputnode.{name}") for name in FILES])])
    host.connect(dreamr_wf, "outputnode.failures", check, "failures")
    with tempfile.TemporaryDirectory() as host.base_dir:  # CUDA cannot start in a forked process
        host.run(plugin[-1] if plugin else "Linear", {"n_procs": 1, "mp_context": "spawn"})


if __name__ == "__main__":
    main(sys.argv[1:])
