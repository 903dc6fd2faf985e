"""The one writer, the one reader of sidecars, and the one check that a result is up to date.

A result is some files that are written together. The sidecar of the last is a `Provenance`, which
vouches for them all: it says what they were made from, and what they hold.
"""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from isal import igzip, isal_zlib
from pydantic import Field, ValidationError

from dreamr_bids import __version__
from dreamr_bids.dataset.files import digest
from dreamr_bids.derivatives.names import image_path, sidecar_path
from dreamr_bids.records import Record
from dreamr_bids.signals.images import Images

Kind = TypeVar("Kind", bound=Record)
Vouching = TypeVar("Vouching", bound="Provenance")


class Sidecar(Record):
    description: str = ""


class Provenance(Sidecar):
    """`write` fills in all but the fingerprint. The defaults are what release 0.1.0 left out."""

    fingerprint: str
    version: str = "0.1.0"
    files: tuple[str, ...] = ()  # in the sidecar's folder
    checksums: dict[str, int] = Field(default_factory=dict)  # CRC-32, by the name of each


@dataclass(frozen=True, eq=False)
class Output:
    path: Path
    content: Any  # text, bytes or a nibabel image; None for a JSON file that stands alone
    sidecar: Record | None = None


def fingerprint(inputs: Sequence[object], release: str | None = None) -> str:
    """Of everything that decides a result, as `digest` takes it."""
    return digest(release or __version__, *inputs)


def write(outputs: Iterable[Output], out_dir: Path) -> list[Path]:
    """Write into a hidden folder, then rename into place in order, and return the paths.

    No file is ever half written, and the last sidecar appears only once all the rest has.
    """
    out_dir.mkdir(parents=True, exist_ok=True)
    paths: list[Path] = []
    staged: dict[Path, Path] = {}
    checksums: dict[str, int] = {}
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=out_dir) as scratch:

        def stage(path: Path, content: str | bytes) -> None:
            file = staged.setdefault(path, Path(scratch, str(len(staged))))
            if isinstance(content, str):
                file.write_text(content, encoding="utf-8", newline="")
            else:
                file.write_bytes(content)

        for output in outputs:
            paths.append(output.path)
            if output.content is not None:
                stage(output.path, _serialised(output))
                checksums[output.path.name] = _checksum(staged[output.path])
            if isinstance(sidecar := output.sidecar, Provenance):
                filled = {"version": __version__, "files": (*checksums,), "checksums": checksums}
                sidecar = sidecar.model_copy(update=filled)
            if sidecar:
                stage(sidecar_path(output.path), sidecar.to_json())
        for path, file in staged.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            file.replace(path)
    return paths


def image_outputs(stem: Path, ending: str, images: Images, sidecar: Record) -> list[Output]:
    return [Output(image_path(stem, ending, key), image, sidecar) for key, image in images.items()]


def read_sidecar(path: Path, kind: type[Kind]) -> Kind | None:
    """That of an output. One that is missing or damaged vouches for nothing, and gives None."""
    try:
        return kind.model_validate_json(sidecar_path(path).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


def read_current(
    path: Path, kind: type[Vouching], inputs: Sequence[object], *, any_release: bool = False
) -> Vouching | None:
    """The last sidecar of a result, if it is intact and was made from these inputs.

    That must have been by this release, unless `any_release` will do.
    """
    sidecar = read_sidecar(path, kind)
    if sidecar is None:
        return None
    if sidecar.fingerprint != fingerprint(inputs, sidecar.version if any_release else None):
        return None
    return (
        sidecar if all(is_intact(path.parent / name, sidecar) for name in sidecar.files) else None
    )


def is_intact(path: Path, sidecar: Provenance) -> bool:
    """Whether a file of a result is as it was written, as far as its sidecar can tell."""
    if path.name not in sidecar.checksums:
        return True
    try:
        return _checksum(path) == sidecar.checksums[path.name]
    except FileNotFoundError:
        return False


def _serialised(output: Output) -> str | bytes:
    if isinstance(output.content, str | bytes):
        return output.content
    content = output.content.to_bytes()
    return igzip.compress(content, mtime=0) if output.path.suffix == ".gz" else content


def _checksum(path: Path) -> int:
    return isal_zlib.crc32(path.read_bytes())
