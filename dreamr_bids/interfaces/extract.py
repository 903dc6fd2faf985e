"""Parcellating and denoising."""

from nipype.interfaces.base import traits

from dreamr_bids.derivatives.series import Extraction, needs_extraction, series_products
from dreamr_bids.interfaces.base import RunsInputSpec, RunsInterface


class _ExtractSeriesInputSpec(RunsInputSpec):
    extraction = traits.Instance(Extraction, mandatory=True)


class ExtractSeries(RunsInterface):
    """Writes the regional series of each run that has no up-to-date one."""

    input_spec = _ExtractSeriesInputSpec

    def work(self) -> None:
        from dreamr_bids.interfaces.sink import publish

        extraction = self.inputs.extraction
        for run in self.inputs.runs:
            with self.attempting(run.name):
                if needs_extraction(run, extraction):
                    publish(series_products(run, extraction), extraction.out_dir)
                    self.advance("extracted")
                self._results["out_files"].append(str(extraction.path(run)))
