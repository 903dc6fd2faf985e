"""The results of the group level, and their files in `group/`."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ConfigDict
from scipy.spatial.distance import squareform

from dreamr_bids.derivatives.names import extended, sidecar_path
from dreamr_bids.derivatives.store import Output, Sidecar, image_outputs, read_sidecar, write
from dreamr_bids.derivatives.tables import format_matrix, format_table, read_frame
from dreamr_bids.errors import InputError
from dreamr_bids.models.card import Card
from dreamr_bids.models.guidance import CONNECTIVITY, KINDS, LAG, SPECTRUM, VARIABILITY
from dreamr_bids.models.scores import Accuracy, Measured
from dreamr_bids.models.targets import Contrast
from dreamr_bids.records import Number, Record
from dreamr_bids.signals.regions import Atlas, paint

FLAGGED = 0.95
SUMMARY = "summary.json"
WORDS = ("name", "source", "target")
MEANINGS = {
    "effect": "The mean change that turns the first class into the second, over both directions.",
    "sd": "Its posterior deviation over participants, given the classifiers. It is no evidence.",
    "probability": "That the effect has its sign and real scans differ in the same direction; "
    "n/a if the classifier is not above chance, or does not use this kind of feature.",
    "flagged": f"Whether the probability is at least {FLAGGED}.",
    "to_first": "The mean change of scans that were turned into the first class.",
    "to_second": "The mean change of scans that were turned into the second class.",
    "real": "The second class minus the first, in real scans.",
    "real_sd": "Its standard error.",
    "rms": "The root-mean-square change of the region's signal, in standard deviations.",
    "glm": "The second class minus the first in a GLM, in standard deviations of the signal.",
    "kind": "The kind of difference in which the region is flagged.",
    "mean": "The change in the region's mean connectivity with all others, in Fisher's z.",
    **{kind: f"The root mean square of the region's effects in {kind}." for kind in KINDS},
}
OF_A_SCANS_REGION = {
    "effect": "The root mean square of the effects of its features, in the leading kind.",
    "sd": "The root mean square of their deviations. It is no evidence.",
    "probability": "The highest among its features, and its mean connectivity.",
    **{
        name: f"{MEANINGS[name]} It is of the region's mean connectivity, in Fisher's z."
        for name in ("to_first", "to_second", "real", "real_sd")
    },
}
UNITS = {"lags": "r", "spectra": "share", "variability": "r"}
# The table that lists each kind of difference between scans.
TABLES = {CONNECTIVITY: "edges", LAG: "lags", SPECTRUM: "spectra", VARIABILITY: "variability"}
KIND_OF = {table: kind for kind, table in TABLES.items()}


class GroupSidecar(Sidecar):
    model: str


class MapSidecar(GroupSidecar):
    """That of a table also has a `Sidecar` under the name of each column."""

    model_config = ConfigDict(extra="allow")

    first_class: str
    second_class: str
    units: str


class Check(Record):
    """How well a covariate alone predicts the target."""

    name: str
    accuracy: Accuracy | None
    remark: str = ""  # why there is no accuracy

    @property
    def predicts(self) -> bool:
        return self.accuracy is not None and self.accuracy.above_chance


class MapSummary(Record):
    """A method's map of a contrast."""

    method: str
    contrast: Contrast
    kinds: tuple[str, ...]  # of feature, each with a table
    units: tuple[int, int]  # behind the changes into the first and into the second side
    agreement: Number  # with the real difference in the same cohort
    glm_agreement: Number | None

    @property
    def stem(self) -> str:
        return f"method-{self.method}_contrast-{self.contrast.label}"


class MethodSummary(Record):
    method: str
    count: int
    flip_rate: Number
    transfer: Number
    proximity: Number
    sparsity: Number
    agreement: Number
    replication: Number


class GroupSummary(GroupSidecar):
    """All that the report says, beside the maps' tables."""

    units: str  # of the effects
    leading: str  # the table of the kind that carries most of the decision
    accuracy: Accuracy | None  # on this cohort; None where its labels cannot tell
    checks: list[Check]
    methods: list[MethodSummary]
    validation: list[Measured]  # empty for a cohort too small to halve
    maps: list[MapSummary]
    participants: int  # who have an explanation
    directions: list[str]  # that were explained
    at_target: int  # runs that lie in the only direction already, and so have no explanation
    left_out: dict[str, str]

    def units_of(self, table: str) -> str:
        return UNITS.get(self.leading if table == "regions" else table, self.units)

    @property
    def trusted(self) -> bool:
        return self.accuracy is not None and self.accuracy.above_chance


@dataclass(frozen=True, eq=False)
class CohortMap:
    summary: MapSummary
    tables: dict[str, pd.DataFrame]  # a row for each region, edge or network block; see MEANINGS


def write_group(
    summary: GroupSummary,
    maps: Sequence[CohortMap],
    metrics: pd.DataFrame,
    atlas: Atlas,
    folder: Path,
) -> list[Path]:
    """Write `folder`, and remove the maps of an earlier analysis that this one does not replace."""
    of_maps = (output for each in maps for output in _map_outputs(each, summary, atlas, folder))
    last = Output(folder / SUMMARY, None, summary)
    written = write(chain(_overviews(summary, metrics, folder), of_maps, [last]), folder)
    for path in set(folder.glob("method-*_contrast-*.json")) - set(map(sidecar_path, written)):
        if read_sidecar(path, GroupSidecar):  # it is ours
            for stale in folder.glob(f"{path.stem}.*"):
                stale.unlink()
    return written[:-1]


def read_group(path: Path) -> GroupSummary:
    if (summary := read_sidecar(path, GroupSummary)) is None:
        raise InputError(f"{path} is missing or damaged; run the group level again.")
    return summary


def read_map(summary: MapSummary, folder: Path) -> CohortMap:
    paths = {kind: folder / f"{summary.stem}_desc-{kind}_details.tsv" for kind in summary.kinds}
    return CohortMap(summary, {k: read_frame(path, WORDS) for k, path in paths.items()})


def flagged_features(each: CohortMap, leading: str) -> pd.DataFrame:
    """Of all kinds in one table. A feature of one region has it as its `source`."""
    parts = []
    for name in dict.fromkeys([leading, *KIND_OF]):
        table = each.tables[name].query("flagged").sort_values("effect", key=abs, ascending=False)
        parts.append(table.rename(columns={"name": "source"}).assign(kind=KIND_OF[name]))
    columns = ["kind", "source", "target", "frequency", "effect", "real", "probability", "flagged"]
    return pd.concat(parts, ignore_index=True)[columns]


def read_accuracy(folder: Path, card: Card) -> dict[str, float] | None:
    """The classifier's row of checks.tsv, which every release writes, if it is this model's."""
    sidecar = read_sidecar(path := folder / "checks.tsv", GroupSidecar)
    if sidecar and sidecar.model == card.weights and path.exists():
        return read_frame(path).iloc[0][["balanced", "low", "high"]].to_dict()
    return None


def _overviews(summary: GroupSummary, metrics: pd.DataFrame, folder: Path) -> Iterator[Output]:
    scores = {"classifier": summary.accuracy} | {c.name: c.accuracy for c in summary.checks}
    checks = pd.DataFrame(
        {"predictor": name} | (asdict(s) | {"above_chance": s.above_chance} if s else {})
        for name, s in scores.items()
    ).reindex(columns=["predictor", "balanced", "low", "high", "above_chance"])
    methods = pd.DataFrame(each.model_dump() for each in summary.methods)
    tables = {
        "metrics": (metrics, "A row per explanation."),
        "methods": (
            methods,
            "A row per method. Transfer and replication are from validation.tsv, and the rest from "
            "the stored explanations. Agreement is no evidence: shuffled labels give it too.",
        ),
        "validation": (
            pd.DataFrame(
                map(asdict, summary.validation), columns=[f.name for f in fields(Measured)]
            ),
            "Each method and baseline, tried on other people, and with shuffled labels.",
        ),
        "leftout": (
            pd.DataFrame(summary.left_out.items(), columns=["run", "cause"]),
            "The runs that give no explanation to a map.",
        ),
        "checks": (
            checks,
            "Held-out balanced accuracy, with its 95% interval, of the classifier and each "
            "nuisance.",
        ),
    }
    for name, (table, about) in tables.items():
        sidecar = GroupSidecar(description=about, model=summary.model)
        yield Output(folder / f"{name}.tsv", format_table(table), sidecar)


def _map_outputs(
    each: CohortMap, summary: GroupSummary, atlas: Atlas, folder: Path
) -> Iterator[Output]:
    stem, contrast = folder / each.summary.stem, each.summary.contrast

    def sidecar(units: str, **more: Any) -> MapSidecar:
        sides = {"first_class": contrast.first, "second_class": contrast.second}
        return MapSidecar(model=summary.model, units=units, **sides | more)

    of_regions = MEANINGS | (OF_A_SCANS_REGION if "edges" in each.tables else {})
    for kind, full in each.tables.items():
        meanings = of_regions if kind == "regions" else MEANINGS
        for name, table in ((kind, full.loc[:, :"flagged"]), (f"desc-{kind}_details", full)):
            columns = {key: {"Description": meanings[key]} for key in table if key in meanings}
            yield Output(
                extended(stem, f"{name}.tsv"),
                format_table(table),
                sidecar(summary.units_of(kind), **columns),
            )
    if "edges" in each.tables:
        about = "Every flagged feature: the leading kind first, and then the largest effects."
        flags = format_table(flagged_features(each, summary.leading))
        yield Output(
            extended(stem, "flags.tsv"), flags, sidecar("as in its table", description=about)
        )
    stats = {"effect": summary.units_of("regions"), "probability": "probability", "rms": "SD"}
    for stat, units in stats.items():
        images = paint(each.tables["regions"][stat].fillna(0).to_numpy(), atlas)
        described = sidecar(units, description=of_regions[stat])
        yield from image_outputs(stem, f"stat-{stat}_statmap", images, described)
        if stat in each.tables.get("edges", ()):
            matrix = format_matrix(squareform(each.tables["edges"][stat].to_numpy()), atlas.names)
            described = sidecar(
                summary.units if stat == "effect" else units, description=MEANINGS[stat]
            )
            yield Output(extended(stem, f"stat-{stat}_relmat.tsv"), matrix, described)
