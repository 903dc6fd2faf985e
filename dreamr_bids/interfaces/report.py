"""Participant reports."""

from pathlib import Path

from nipype.interfaces.base import Directory, traits

from dreamr_bids.derivatives.records import explanations_of
from dreamr_bids.derivatives.series import Extraction
from dreamr_bids.interfaces.base import RunsInputSpec, RunsInterface
from dreamr_bids.models.card import read_card


class _ReportParticipantsInputSpec(RunsInputSpec):
    extraction = traits.Instance(Extraction, mandatory=True)
    model = Directory(exists=True, mandatory=True)


class ReportParticipants(RunsInterface):
    """Writes the page of each participant who has one of the runs, and the methods paragraph."""

    input_spec = _ReportParticipantsInputSpec

    def work(self) -> None:
        from dreamr_bids.reports.citation import cite_explanations
        from dreamr_bids.reports.participant import report_participant

        card, extraction = read_card(Path(self.inputs.model)), self.inputs.extraction
        for subject in sorted({run.subject for run in self.inputs.runs}):
            with self.attempting(f"sub-{subject}.html"):
                page = report_participant(subject, card, extraction.atlas, extraction.out_dir)
                self._results["out_files"].append(str(page))
        if stored := explanations_of(self.inputs.runs, card, extraction.out_dir):
            cite_explanations(extraction.out_dir, card, (each.sidecar["Method"] for each in stored))
