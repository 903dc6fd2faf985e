"""The tables and images of the group level."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dreamr_bids.dataset.atomic import replacing, write_text
from dreamr_bids.dataset.classes import safe_labels
from dreamr_bids.dataset.outputs import image_products, sidecar_path
from dreamr_bids.derivatives.tables import as_text, format_matrix
from dreamr_bids.group.analysis import GroupResult
from dreamr_bids.group.features import Features
from dreamr_bids.group.maps import FLAGGED, CohortMap
from dreamr_bids.signals.paint import paint

CONTRACT = ["effect", "sd", "probability", "flagged"]
MEANINGS = {
    "effect": "The mean change that turns the first class into the second, over both directions.",
    "sd": "Its posterior deviation over participants, given the classifiers. It is no evidence.",
    "probability": "That the effect has its sign and real scans differ in the same direction; "
    "n/a if the classifier is not above chance.",
    "flagged": f"Whether the probability is at least {FLAGGED}.",
    "to_first": "The mean change of scans that were turned into the first class.",
    "to_second": "The mean change of scans that were turned into the second class.",
    "real": "The second class minus the first, in real scans.",
    "real_sd": "Its standard error.",
    "rms": "The root-mean-square change of the region's signal, in standard deviations.",
    "glm": "The second class minus the first in a GLM, in standard deviations of the signal.",
}

Output = tuple[str, Any, dict[str, Any]]  # a file name, its text or image, and its sidecar


def stem_of(each: CohortMap, classes: tuple[str, ...]) -> str:
    first, second = (safe_labels(classes)[name] for name in each.pair)
    return f"method-{each.method}_contrast-{second}Vs{first}"


def feature_tables(each: CohortMap, features: Features) -> dict[str, pd.DataFrame]:
    """Everything about each region, edge and network block, for the kinds that there are."""
    unknown = np.full(len(each.effect), np.nan)
    values = pd.DataFrame(
        {name: getattr(each, name) for name in CONTRACT}
        | {
            name: unknown if side is None else side
            for name, side in zip(("to_first", "to_second"), each.towards, strict=True)
        }
        | {"real": each.real.estimate.mean, "real_sd": each.real.estimate.error}
    )
    atlas, names = features.atlas, np.array(features.atlas.names, object)
    blocks = np.array(features.block_names, object).reshape(-1, 2).T
    keys = {
        "regions": (features.regions, {"index": atlas.indices, "name": names}),
        "edges": (
            features.edges,
            {"source": names[features.source], "target": names[features.target]},
        ),
        "networks": (
            features.blocks,
            {"name": blocks[0]} if features.epochs else {"source": blocks[0], "target": blocks[1]},
        ),
    }
    tables = {
        kind: pd.DataFrame(key).join(values[at].reset_index(drop=True))
        for kind, (at, key) in keys.items()
        if at.stop > at.start
    }
    tables["regions"]["rms"] = each.size
    if each.real.glm is not None:
        tables["regions"]["glm"] = each.real.glm
    return tables


def write_group(result: GroupResult, folder: Path) -> list[Path]:
    """Write `folder`, and remove the maps of an earlier analysis that this one does not replace."""
    written = []
    for name, content, sidecar in _outputs(result):
        path = folder / name
        if isinstance(content, str):
            write_text(path, content)
        else:
            with replacing(path) as partial:
                content.to_filename(partial)
        write_text(
            sidecar_path(path), json.dumps(sidecar | {"Model": result.card.weights}, indent=2)
        )
        written += [path, sidecar_path(path)]
    for path in set(folder.glob("method-*_contrast-*")) - set(written):
        if path.suffix == ".json" and "Model" in json.loads(path.read_bytes()):
            for stale in folder.glob(f"{path.stem}.*"):
                stale.unlink()
    return written[::2]


def _outputs(result: GroupResult) -> Iterator[Output]:
    features = result.features
    yield "metrics.tsv", _text(result.metrics), {"Description": "A row per explanation."}
    yield "methods.tsv", _text(result.methods), {"Description": "A row per method."}
    left_out = pd.DataFrame(result.left_out.items(), columns=["run", "cause"])
    yield (
        "leftout.tsv",
        _text(left_out),
        {"Description": "The runs that give no explanation to a map."},
    )
    scores = {"classifier": result.accuracy} | {
        check.name: check.accuracy for check in result.checks
    }
    rows = [
        {"predictor": name}
        | (asdict(score) | {"above_chance": score.above_chance} if score else {})
        for name, score in scores.items()
    ]
    table = pd.DataFrame(rows).reindex(
        columns=["predictor", "balanced", "low", "high", "above_chance"]
    )
    about = (
        "Held-out balanced accuracy, with its 95% interval, of the classifier and each nuisance."
    )
    yield "checks.tsv", _text(table), {"Description": about}

    for each in result.maps:
        stem = stem_of(each, result.card.classes)
        common = {"FirstClass": each.pair[0], "SecondClass": each.pair[1], "Units": features.unit}
        for kind, full in feature_tables(each, features).items():
            brief = full.loc[:, :"flagged"]
            for name, table in ((kind, brief), (f"desc-{kind}_details", full)):
                columns = {key: {"Description": MEANINGS[key]} for key in table if key in MEANINGS}
                yield f"{stem}_{name}.tsv", _text(table), common | columns
        for stat, values in {
            "effect": each.effect,
            "probability": each.probability,
            "rms": each.size,
        }.items():
            sidecar = common | {"Description": MEANINGS[stat]}
            sidecar["Units"] = {"probability": "probability", "rms": "SD"}.get(stat, features.unit)
            images = paint(np.nan_to_num(values[features.regions]), features.atlas)
            for product in image_products({}, images, sidecar):
                hemi = f"_hemi-{side}" if (side := product.entities.get("hemi")) else ""
                name = f"{stem}{hemi}_stat-{stat}_statmap{product.entities['extension']}"
                yield name, product.content, sidecar
            if stat != "rms" and not features.epochs:
                matrix = format_matrix(features.matrix(values), features.atlas.names)
                yield f"{stem}_stat-{stat}_relmat.tsv", matrix, sidecar


def _text(table: pd.DataFrame) -> str:
    def cell(value: object) -> object:
        if isinstance(value, bool | np.bool_):
            return "true" if value else "false"
        return as_text(value) if isinstance(value, str) else value

    words = {
        name: column.map(cell) for name, column in table.select_dtypes(exclude="number").items()
    }
    return table.assign(**words).to_csv(
        sep="\t", index=False, na_rep="n/a", float_format="%.6g", lineterminator="\n"
    )
