"""First-level models."""

from pathlib import Path

from nipype.interfaces.base import traits

from dreamr_bids.bayes.firstlevel import fit_model
from dreamr_bids.bayes.options import GlmOptions
from dreamr_bids.bayes.plan import Model
from dreamr_bids.bayes.products import glm_products
from dreamr_bids.bayes.stored import stored_files
from dreamr_bids.interfaces.base import RunsInputSpec, RunsInterface


class _FitModelsInputSpec(RunsInputSpec):
    models = traits.List(traits.Instance(Model), mandatory=True)
    options = traits.Instance(GlmOptions, mandatory=True)
    out_dir = traits.Instance(Path, mandatory=True)


class FitModels(RunsInterface):
    """Fits the models whose runs are given, unless their maps and report are up to date.

    The report is drawn here since it needs the posterior, which is too large to hand on.
    """

    input_spec = _FitModelsInputSpec

    def work(self) -> None:
        for model in self.inputs.models:
            if model.runs[0] in self.inputs.runs:
                with self.attempting(model.name):
                    self._fit(model)
                self.advance("fitted", len(model.runs))

    def _fit(self, model: Model) -> None:
        from dreamr_bids.reports.citation import cite_glm
        from dreamr_bids.reports.glm import is_reported, report_glm

        out_dir = self.inputs.out_dir
        paragraph, _ = cite_glm(out_dir, self.inputs.options)
        files = stored_files(model, out_dir)
        if not (files and is_reported(model, out_dir)):
            from dreamr_bids.interfaces.sink import publish

            result = fit_model(model, self.inputs.options)
            files = publish(glm_products(result), out_dir)
            report_glm(result, paragraph, out_dir)
        self._results["out_files"] += map(str, files)
