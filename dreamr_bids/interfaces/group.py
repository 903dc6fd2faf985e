"""The group analysis."""

from pathlib import Path
from typing import Any

from nipype.interfaces.base import Directory, File, SimpleInterface, TraitedSpec, traits
from threadpoolctl import threadpool_limits

from dreamr_bids.derivatives.options import Grouping
from dreamr_bids.derivatives.series import Extraction
from dreamr_bids.interfaces.base import RunsInputSpec


class _AnalyseGroupInputSpec(RunsInputSpec):
    extraction = traits.Instance(Extraction, mandatory=True)
    grouping = traits.Instance(Grouping, mandatory=True)
    model = Directory(exists=True, mandatory=True)
    after = traits.Any(desc="ignored; connect what must be finished first")


class _AnalyseGroupOutputSpec(TraitedSpec):
    out_files = traits.List(File(exists=True), desc="the tables and images")
    report = File(exists=True)


class AnalyseGroup(SimpleInterface):
    """Writes `group/` and `group.html` from the explanations in the output folder."""

    input_spec = _AnalyseGroupInputSpec
    output_spec = _AnalyseGroupOutputSpec
    _always_run = True

    def _run_interface(self, runtime: Any) -> Any:
        from dreamr_bids.group.analysis import analyse
        from dreamr_bids.group.outputs import write_group
        from dreamr_bids.reports.group import report_group

        given, out_dir = self.inputs, self.inputs.extraction.out_dir
        model, threads = Path(given.model), given.resources.threads
        with threadpool_limits(1):  # the threads go to reading tables
            result = analyse(given.runs, given.extraction, model, given.grouping, threads)
            files = write_group(result, out_dir / "group")
            page = report_group(result, out_dir)
        self._results |= {"out_files": list(map(str, files)), "report": str(page)}
        return runtime
