"""First-level models, and their sections of the participants' pages."""

from dataclasses import replace
from typing import Any

from nipype.interfaces.base import File, InputMultiObject, traits

from dreamr_bids.bayes import PRIORS
from dreamr_bids.derivatives.glm import read_glm
from dreamr_bids.glm.options import ORDERS, GlmOptions
from dreamr_bids.interfaces.base import BatchOutputSpec, BoldInputSpec, SourcesInputSpec, Step


class _FitGlmInputSpec(BoldInputSpec):
    events = InputMultiObject(File, requires=["bold"], desc="an events table for each")
    column = traits.Str(GlmOptions.column, usedefault=True, desc="that names the conditions")
    conditions = traits.List(traits.Str, desc="of the whole study, if these runs may lack some")
    contrasts = traits.List(traits.Str, desc="by default, each condition")
    compare = traits.List(traits.Str, desc="other models, for Bayes factors")
    prior = traits.Enum(GlmOptions.prior, PRIORS, usedefault=True)
    order = traits.Enum(GlmOptions.order, list(ORDERS), usedefault=True, desc="of the AR noise")
    threshold = traits.Float(GlmOptions.threshold, usedefault=True, desc="in percent")
    meshes = traits.List(File(exists=True), desc="left and right; by default, the template's")
    seed = traits.Int(GlmOptions.seed, usedefault=True)


class _FitGlmOutputSpec(BatchOutputSpec):
    statmaps = traits.List(File, desc="the maps, and each run's task regressors")
    summaries = traits.List(File, desc="of each model: what its report is made from")


class FitGlm(Step):
    """Fits each participant's runs of a task and session, unless their maps are up to date."""

    input_spec = _FitGlmInputSpec
    output_spec = _FitGlmOutputSpec

    def work(self) -> dict[str, Any]:
        from dreamr_bids.steps.glm import fit_runs  # nilearn's GLM is slow to import

        sources, failures = self.read_bold()
        options = replace(self.options(GlmOptions), meshes=tuple(self.paths("meshes")))
        conditions = self.given("conditions", ())
        batch = fit_runs(sources, options, conditions, self.out_dir, self.inputs.progress)
        return {
            "statmaps": [
                p.parent / name for p in batch.files for name in read_glm(p).summary.files
            ],
            "summaries": batch.files,
            "failures": failures | batch.failures,
        }


class _ReportGlmInputSpec(SourcesInputSpec):
    summaries = traits.List(File, mandatory=True, desc="from FitGlm")
    meshes = traits.List(File(exists=True), desc="as they were fitted with")


class _ReportGlmOutputSpec(BatchOutputSpec):
    reports = traits.List(File, desc="a page for each participant")


class ReportGlm(Step):
    """Writes each model's section of its participant's page, and the methods paragraph."""

    input_spec = _ReportGlmInputSpec
    output_spec = _ReportGlmOutputSpec

    def work(self) -> dict[str, Any]:
        from dreamr_bids.steps.glm import report_fits  # it loads matplotlib

        batch = report_fits(self.paths("summaries"), tuple(self.paths("meshes")), self.out_dir)
        return {"reports": batch.files, "failures": batch.failures}
