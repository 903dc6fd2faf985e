"""Explaining."""

from pathlib import Path

from nipype.interfaces.base import Directory, traits

from dreamr_bids.derivatives.options import Explaining
from dreamr_bids.derivatives.records import explanations_of, remove_superseded
from dreamr_bids.derivatives.series import Extraction
from dreamr_bids.interfaces.base import RunsInputSpec, RunsInterface


class _ExplainRunsInputSpec(RunsInputSpec):
    extraction = traits.Instance(Extraction, mandatory=True)
    explaining = traits.Instance(Explaining, mandatory=True)
    model = Directory(exists=True, mandatory=True)
    number = traits.Int(0, usedefault=True, desc="of this share, which decides its GPU")


class ExplainRuns(RunsInterface):
    """Writes the explanations that extracted runs lack. `out_files` are the counterfactuals."""

    input_spec = _ExplainRunsInputSpec

    def work(self) -> None:
        from dreamr_bids.derivatives.explaining import CohortExplainer
        from dreamr_bids.interfaces.sink import publish
        from dreamr_bids.models.devices import choose_device, torch_threads

        given, out_dir = self.inputs, self.inputs.extraction.out_dir
        with torch_threads(given.resources.threads):
            device = choose_device(given.resources.device, given.number)
            explainer = CohortExplainer(
                Path(given.model), given.extraction, given.explaining, device
            )
            for lot in explainer.lots(given.runs):
                questions = []
                for run in lot:
                    with self.attempting(run.name):
                        sampled = explainer.load(run)
                        asked = explainer.questions(sampled)  # a run that fails keeps its files
                        remove_superseded(sampled, explainer.card, out_dir)
                        questions += asked
                for run, products in explainer.explain(questions):
                    with self.attempting(run.name):
                        publish(products, out_dir)
                self.advance("explained", len(lot))
        stored = explanations_of(given.runs, explainer.card, out_dir)
        self._results["out_files"] = [str(each.table("counterfactual")) for each in stored]
