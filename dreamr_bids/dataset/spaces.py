"""A scan exists in several spaces and formats: those that an atlas fits, and the one to use."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from dreamr_bids.dataset.entities import BidsFile, parse
from dreamr_bids.dataset.files import reading, require
from dreamr_bids.dataset.formats import FORMATS, atlas_kind, kind_of
from dreamr_bids.errors import InputError

DEFAULT_ATLAS = "Schaefer400"
MNI = ("MNI152NLin2009cAsym", "MNI152NLin6Asym")
FSAVERAGE = ("fsaverage6", "fsaverage5", "fsaverage")
INDIVIDUAL = (None, "T1w", "T2w", "anat", "func", "boldref", "fsnative")
PREFERRED = (*MNI, "fsLR", *FSAVERAGE)
TEMPLATE_GRIDS: dict[tuple[int, ...], str] = {
    (193, 229, 193): MNI[0],
    (97, 115, 97): MNI[0],
    (182, 218, 182): MNI[1],
    (91, 109, 91): MNI[1],
}

Domain = tuple[str, str | None]  # a format and a space


@dataclass(frozen=True)
class AtlasDomains:
    """The formats and spaces that an atlas fits. A space of None is not known."""

    atlas: str
    domains: tuple[Domain, ...]

    def fits(self, kind: str, space: str | None) -> bool:
        return (kind, space) in self.domains or (kind, None) in self.domains

    def __str__(self) -> str:
        domains = (describe(kind, space or "any one space") for kind, space in self.domains)
        return f"the atlas {self.atlas} fits {', '.join(domains)}"


def describe(kind: str, space: str | None) -> str:
    return f"{space or 'native'} ({FORMATS[kind].title})"


def schaefer_size(spec: str) -> int | None:
    match = re.fullmatch(r"schaefer((?:[1-9]|10)00)", spec, re.IGNORECASE)
    return int(match[1]) if match else None


def atlas_domains(spec: str | None, *, guess: bool = False) -> AtlasDomains:
    """What `--atlas` fits. With `guess`, a template's own grid stands in for a space entity."""
    spec = spec or DEFAULT_ATLAS
    if schaefer_size(spec):
        return AtlasDomains(
            spec, (*(("nifti", s) for s in MNI), *(("gifti", s) for s in FSAVERAGE))
        )
    path = Path(spec)
    if not (kind := atlas_kind(path)):
        endings = (ending for each in FORMATS.values() for ending in each.atlases)
        raise InputError(
            f"--atlas {spec} is not known; use Schaefer100, Schaefer200 ... Schaefer1000, or the "
            f"path of a label image ({', '.join(endings)})."
        )
    require(path)
    space = parse(path).space
    if space is None and guess and kind == "nifti":
        import nibabel as nb

        with reading(path):
            space = TEMPLATE_GRIDS.get(nb.Nifti1Image.from_filename(path).shape[:3])
    # The coarser fsaverage meshes are the first vertices of the finer ones.
    spaces = FSAVERAGE if space == "fsaverage" else (space,)
    return AtlasDomains(path.name, tuple((kind, each) for each in spaces))


def domain_of(file: BidsFile) -> Domain:
    return str(kind_of(file)), file.space


def list_domains(domains: Iterable[Domain]) -> str:
    return ", ".join(sorted({describe(*domain) for domain in domains}))


def in_space(files: Sequence[BidsFile], space: str) -> list[BidsFile]:
    """The files in a space, written as fMRIPrep takes it (`MNIInfant:cohort-1:res-2`)."""
    wanted = parse(Path(f"space-{space.removeprefix('space-').replace(':', '_')}_bold.nii"))
    kept = [
        file
        for file in files
        if wanted.space in (file.space, (file.space or "").split("+")[0])
        and all(_same_number(wanted.get(key), file.get(key)) for key in ("res", "den"))
    ]
    if not kept:
        raise InputError(
            f"No run is in --space {space}; choose from {list_domains(map(domain_of, files))}."
        )
    return kept


def _same_number(wanted: str | None, found: str | None) -> bool:
    return wanted is None or wanted.lstrip("0") == (found or "").lstrip("0")


def of_atlas(files: Sequence[BidsFile], spec: str | None) -> list[BidsFile]:
    """The time series of one atlas and one denoising."""
    present = sorted({str(file.atlas) for file in files})
    chosen = present
    if spec and atlas_kind(Path(spec)):
        # An image of the user's is checked against the header, so its name need not match.
        chosen = [label for label in present if label == parse(Path(spec)).atlas] or present
    elif spec:
        chosen = [label for label in present if _short(label) == _short(spec)]
    if len(chosen) != 1:
        cause = f"--atlas {spec} does not pick one atlas" if spec else "There are several atlases"
        raise InputError(f"{cause} among the time series; pass --atlas {' or '.join(present)}.")
    kept = [file for file in files if file.atlas == chosen[0]]
    if len(variants := sorted({str(file.get("desc")) for file in kept})) > 1:
        raise InputError(
            f"The time series exist in several versions ({', '.join(variants)}); choose one with "
            f'a --bids-filter-file such as {{"bold": {{"desc": "{variants[0]}"}}}}.'
        )
    return kept


def _short(label: str) -> str:
    return re.sub(r"schaefer2018(\d+)parcels7networks", r"schaefer\1", label.lower())


def fitting_atlas(
    files: Sequence[BidsFile], atlas: str | None, *, space_given: bool
) -> list[BidsFile]:
    """The images that the atlas can be laid on."""
    fitted = atlas_domains(atlas, guess=not space_given)
    kept = [
        file
        for file in files
        if fitted.fits(*domain_of(file)) and (space_given or file.space not in INDIVIDUAL)
    ]
    if not kept:
        rerun = f"rerun fMRIPrep with --output-spaces {fitted.domains[0][1] or MNI[0]}"
        raise InputError(
            f"The runs are in {list_domains(map(domain_of, files))}, but {fitted}; pass an --atlas "
            "file made for the runs' space, with that space- entity in its name, or "
            f"{'choose another --space' if space_given else rerun}."
        )
    domains = set(map(domain_of, kept))
    if fitted.domains[0][1] is None and len(domains) > 1:
        raise InputError(
            f"The name of {fitted.atlas} does not say which space it is in; "
            f"pass its space with --space, one of {list_domains(domains)}."
        )
    return kept


def best_domain(files: Sequence[BidsFile]) -> Domain:
    """The space that most scans have; among equals, the one that is commonest in the field."""
    scans = Counter(domain for domain, _ in {(domain_of(file), file.scan) for file in files})
    order = {space: rank for rank, space in enumerate(PREFERRED)}
    return min(scans, key=lambda p: (-scans[p], order.get(str(p[1]), len(order)), str(p)))


def best_files(files: Sequence[BidsFile]) -> tuple[BidsFile, ...]:
    """From one scan's files in one space, the file to read, or the left and right hemisphere."""

    def rank(file: BidsFile) -> tuple[bool, bool, str, bool, str]:
        res, den = (file.get("res") or "").lstrip("0"), file.get("den") or ""
        return file.get("echo") is not None, res != "2", res, den not in ("91k", "32k"), den

    first = min(map(rank, files))
    best = sorted((file for file in files if rank(file) == first), key=lambda f: str(f.get("hemi")))
    names = ", ".join(file.path.name for file in best)
    if kind_of(best[0]) == "gifti":
        if [file.get("hemi") for file in best] != ["L", "R"]:
            raise InputError(f"One file for each hemisphere is needed, not {names}; restore them.")
    elif len(best) > 1:
        raise InputError(f"Several files hold this run ({names}); keep one, with echoes combined.")
    return tuple(best)
