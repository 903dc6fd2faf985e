"""Extracted regional series. They are outputs, and also what training and explaining read."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dreamr_bids import __version__
from dreamr_bids.dataset.files import stamps_of
from dreamr_bids.dataset.outputs import Product, entities_of, output_path, read_sidecar
from dreamr_bids.dataset.runs import Run
from dreamr_bids.derivatives.tables import digest, format_matrix, read_matrix
from dreamr_bids.errors import InputError
from dreamr_bids.signals.extract import extract_series
from dreamr_bids.signals.regions import Atlas

UPSTREAM = "upstream"  # the denoising of time series that another program made
FIRST_RELEASE = "0.1.0"  # a sidecar that names none is from this one


@dataclass(frozen=True)
class Extraction:
    """How runs become series, and where these go."""

    out_dir: Path
    atlas: Atlas
    denoise: str = "simple"
    dummy_scans: int | None = None

    def denoising_of(self, run: Run) -> str:
        return UPSTREAM if run.kind == "series" else self.denoise

    def entities(self, run: Run, stat: str = "mean", suffix: str = "timeseries") -> dict[str, str]:
        return entities_of(run, atlas=self.atlas.label, stat=stat, suffix=suffix, extension=".tsv")

    def path(self, run: Run) -> Path:
        return output_path(self.out_dir, self.entities(run))

    def fingerprint(self, run: Run, release: str) -> str:
        """Changes with any input file, option or release that could change the series."""
        stamps = stamps_of((*run.sources, *self.atlas.sources))
        options = (self.atlas.names, self.denoising_of(run), self.dummy_scans)
        return digest(release, stamps, options, run.tr, run.start_time)


@dataclass(frozen=True, eq=False)
class StoredSeries:
    values: np.ndarray  # (time, regions)
    sidecar: dict[str, Any]

    @property
    def digest(self) -> str:
        return self.sidecar["Digest"]


def current_sidecar(run: Run, extraction: Extraction) -> dict[str, Any] | None:
    """The stored series' sidecar, if the series is intact and made from these very inputs.

    Any release may have made it, so that a finished study can be summarised after an upgrade.
    """
    path = extraction.path(run)
    sidecar: dict[str, Any] = {"Version": FIRST_RELEASE} | read_sidecar(path)
    try:
        content = _timed_digest(path.read_bytes(), run.tr, sidecar["StartTime"])
        found = (sidecar["Fingerprint"], sidecar["Digest"])
        return (
            sidecar if found == (extraction.fingerprint(run, sidecar["Version"]), content) else None
        )
    except (OSError, ValueError, KeyError, TypeError):
        return None


def needs_extraction(run: Run, extraction: Extraction) -> bool:
    sidecar = current_sidecar(run, extraction)
    return sidecar is None or sidecar["Version"] != __version__


def _timed_digest(table: bytes, tr: float, start_time: float) -> str:
    """The same numbers at other times give other samples, so the timing is part of a series."""
    return digest(table, float(tr), float(start_time))


def load_series(run: Run, extraction: Extraction) -> StoredSeries:
    sidecar = current_sidecar(run, extraction)
    if sidecar is None:
        raise InputError(
            f"The series of {run.name} is missing or out of date; run the participant level on it."
        )
    return StoredSeries(read_matrix(extraction.path(run)), sidecar)


def series_products(run: Run, extraction: Extraction) -> list[Product]:
    """Extract a run: its coverage table, then its series."""
    atlas = extraction.atlas
    series = extract_series(
        run, atlas, denoise=extraction.denoise, dummy_scans=extraction.dummy_scans
    )
    sources = [source_uri(path) for path in (*run.files, run.mask, run.confounds) if path]
    table = format_matrix(series.values, atlas.names)
    coverage = {
        "Description": "The share of each region that holds signal.",
        "Sources": sources,
    }
    sidecar = {
        "Description": "Regional means, denoised and z-scored. A missing region is all zero.",
        "Sources": sources,
        "RepetitionTime": run.tr,
        "StartTime": series.start_time,
        "Denoise": extraction.denoising_of(run),
        "DroppedFrames": series.dropped,
        "CensoredFrames": list(series.censored),
        "MeanFramewiseDisplacement": series.mean_fd,
        "MissingRegions": np.asarray(atlas.names)[series.missing].tolist(),
        "Notes": list(series.notes),
        "Version": __version__,
        "Fingerprint": extraction.fingerprint(run, __version__),
        "Digest": _timed_digest(table.encode(), run.tr, series.start_time),
    }
    shares = format_matrix(series.coverage[None], atlas.names)
    return [
        Product(extraction.entities(run, "coverage", "bold"), shares, coverage),
        Product(extraction.entities(run), table, sidecar),
    ]


def source_uri(path: Path, dataset: str = "preprocessed") -> str:
    """A BIDS URI: from the participant's folder on, in a linked data set or (for "") our own."""
    folders = [at for at, part in enumerate(path.parts[:-1]) if part.startswith("sub-")]
    return f"bids:{dataset}:{'/'.join(path.parts[folders[-1] if folders else -1 :])}"
