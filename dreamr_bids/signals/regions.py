"""An atlas: its regions in column order, their means in a run, and their values on the brain."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import nibabel as nb
import numpy as np

from dreamr_bids.dataset.entities import list_names, parse
from dreamr_bids.dataset.files import check_limit, require, stamps_of
from dreamr_bids.dataset.formats import atlas_kind
from dreamr_bids.dataset.runs import Run
from dreamr_bids.dataset.spelling import safe_labels
from dreamr_bids.dataset.tables import as_number, read_table
from dreamr_bids.errors import InputError
from dreamr_bids.signals.formats import image_format
from dreamr_bids.signals.images import BACKGROUND, Files, Images, LabelMap
from dreamr_bids.signals.parcellation import Parcellated, columns_of

INDEX_COLUMNS = ("index", "id", "value", "roi")
NAME_COLUMNS = ("name", "label", "region")
NETWORK_COLUMNS = ("network", "network_label")


@dataclass(frozen=True)
class Atlas:
    label: str
    names: tuple[str, ...]
    indices: tuple[int, ...]  # each region's value in the image
    networks: tuple[str, ...] | None = None
    images: tuple[Path, ...] = ()  # none, one, or the left and right hemisphere
    table: Path | None = None
    notes: tuple[str, ...] = ()

    @property
    def sources(self) -> tuple[Path, ...]:
        return (*self.images, self.table) if self.table else self.images


def read_label_map(paths: Files) -> LabelMap:
    for path in paths:
        require(path)
    return _label_map(paths, tuple(stamps_of(paths)))


@lru_cache(maxsize=2)  # `stamps` keeps a file that has changed from being taken for the cached one
def _label_map(paths: Files, stamps: tuple[object, ...]) -> LabelMap:
    return image_format(str(atlas_kind(paths[0]))).read_label_image(paths)


def read_atlas(path: Path) -> Atlas:
    stem = _stem(path).removesuffix("_dseg")
    label = parse(path).atlas or stem
    label = safe_labels([label])[label]
    if atlas_kind(path) == "gifti":
        side = re.compile(r"(?<=hemi-)[LR]|(?<=\.)[LR](?=\.)")
        if not side.search(path.name):
            raise InputError(f"{path} names no hemisphere; name the pair with hemi-L and hemi-R.")
        return join_regions(
            label, tuple(path.with_name(side.sub(s, path.name)) for s in "LR"), None
        )
    table = _table_beside(path)
    if table is None and atlas_kind(path) == "nifti":
        raise InputError(
            f"{path} has no table of regions; put {_stem(path)}.tsv beside it, "
            "with the columns index and name."
        )
    return join_regions(label, (path,), table)


def join_regions(label: str, images: tuple[Path, ...], table: Path | None) -> Atlas:
    """Join the table and the image on the label value; either may be absent."""
    regions = _read_regions(table) if table else {}
    notes = []
    if images:
        labels = read_label_map(images)
        present = set(np.unique(labels.values).tolist()) - {0}
        if not table:
            regions = {key: (labels.names[key], "") for key in sorted(present & set(labels.names))}
        if unnamed := sorted(present - set(regions)):
            raise InputError(
                f"{images[0].name} has {len(unnamed)} labels, starting with {unnamed[0]}, that "
                f"{(table or images[0]).name} does not name; list every label under index."
            )
        own = {name: key for key, name in labels.names.items()}
        for key, (name, _) in regions.items():
            if name in own and labels.names.get(key) != name:
                raise InputError(
                    f"{name} is {key} in {table} but {own[name]} in {images[0].name}; "
                    "correct the table, or remove it to use the image's own names."
                )
        if absent := [name for key, (name, _) in regions.items() if key and key not in present]:
            notes.append(f"Not in the atlas image, so always missing: {', '.join(absent)}.")
    regions = {k: region for k, region in regions.items() if k and not BACKGROUND.search(region[0])}
    owner = f"The atlas {label}"
    check_limit("regions", len(regions), owner, "use a coarser one")
    if len(regions) < 2:
        raise InputError(f"{owner} has fewer than two regions; pass a parcellation, not a mask.")
    names = unique_names([name for name, _ in regions.values()])
    networks = networks_of(names, [network for _, network in regions.values()])
    return Atlas(label, names, tuple(regions), networks, images, table, tuple(notes))


def unique_names(names: Sequence[str]) -> tuple[str, ...]:
    """Number the repeats of a name in order: insula, insula_2."""
    seen: Counter[str] = Counter()
    taken, unique = set(names), []
    for name in names:
        seen[name] += 1
        while seen[name] > 1 and f"{name}_{seen[name]}" in taken:
            seen[name] += 1
        unique.append(f"{name}_{seen[name]}" if name and seen[name] > 1 else name)
    return tuple(unique)


def networks_of(names: Sequence[str], given: Sequence[str] = ()) -> tuple[str, ...] | None:
    if not any(given):
        matches = (re.match(r"\d+Networks_[LR]H_([A-Za-z]+)", name) for name in names)
        given = [match[1] if match else "" for match in matches]
    return tuple(network or "other" for network in given) if any(given) else None


def parcellate(run: Run, atlas: Atlas) -> Parcellated:
    return image_format(run.kind).parcellate(run, read_label_map(atlas.images), atlas.indices)


def paint(values: np.ndarray, atlas: Atlas, run: Run | None = None) -> Images:
    """Images of one value per region. An atlas without an image gives none.

    They are on the run's grid, or on the atlas's for time series and without a run.
    """
    values = np.asarray(values, np.float32)
    if values.shape != (len(atlas.names),):
        raise ValueError(f"expected {len(atlas.names)} regional values, got shape {values.shape}")
    if not atlas.images:
        return {}
    labels = read_label_map(atlas.images)
    like = atlas.images if run is None or run.regional else run.files
    return image_format(labels.kind).paint(values, labels, atlas.indices, like, atlas.label)


def region_centres(atlas: Atlas) -> np.ndarray | None:
    """(regions, 3) in millimetres, from a volume or else from the table's x, y and z.

    A region that has no position is NaN.
    """
    if atlas.images and (labels := read_label_map(atlas.images)).kind == "nifti":
        voxels = np.argwhere(labels.values)
        columns = columns_of(labels.values[tuple(voxels.T)], atlas.indices) + 1
        size = len(atlas.indices) + 1
        sums = np.column_stack([np.bincount(columns, along, size) for along in voxels.T])
        counts = np.bincount(columns, minlength=size)[:, None]
        return nb.affines.apply_affine(labels.geometry, sums / np.where(counts, counts, np.nan))[1:]
    table = read_table(atlas.table, INDEX_COLUMNS) if atlas.table else None
    if table is None or not all(map(table.find, "xyz")):
        return None
    rows = zip(table.column(*INDEX_COLUMNS), *map(table.column, "xyz"), strict=True)
    centres = {as_number(index): list(map(as_number, position)) for index, *position in rows}
    return np.array([centres[index] for index in atlas.indices], float)


def _stem(path: Path) -> str:
    return re.sub(r"(\.dlabel|\.label)?\.(nii(\.gz)?|gii|tsv)$", "", path.name)


def _table_beside(image: Path) -> Path | None:
    """The table of the same name, or one that only leaves out entities such as `res`."""
    parts = set(_stem(image).split("_"))
    tables = [image.with_name(name) for name in list_names(image.parent) if name.endswith(".tsv")]
    fitting = [table for table in tables if set(_stem(table).split("_")) <= parts]
    fitting = [table for table in fitting if parse(table).atlas == parse(image).atlas]
    return max(fitting, key=lambda table: len(table.name), default=None)


def _read_regions(path: Path) -> dict[int, tuple[str, str]]:
    """Name and network by label value, in ascending order."""
    table = read_table(path, INDEX_COLUMNS)
    names = table.column(*NAME_COLUMNS)
    networks = table.column(*NETWORK_COLUMNS) if table.find(*NETWORK_COLUMNS) else [""] * len(names)
    regions: dict[int, tuple[str, str]] = {}
    for cell, name, network in zip(table.column(*INDEX_COLUMNS), names, networks, strict=True):
        value = table.number(cell, "index")
        region = (name or f"region{value:g}", network)
        if not value.is_integer() or regions.setdefault(int(value), region) != region:
            raise InputError(
                f"{path} has the index {cell}, which is repeated or not a whole number; "
                "give each region its value in the image."
            )
    return dict(sorted(regions.items()))
