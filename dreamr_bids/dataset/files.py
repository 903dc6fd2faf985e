"""Looking at input files, so that their faults become one sentence."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dreamr_bids.errors import InputError


def require(path: Path) -> None:
    """Refuse a file that is absent, or is a link whose content was never fetched."""
    if path.exists():
        return
    if path.is_symlink():
        raise InputError(f"{path} is a link to nothing; fetch its content with `datalad get`.")
    raise InputError(f"{path} does not exist; check the path.")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a parser raises on `path` into an InputError that names the file."""
    require(path)
    try:
        yield
    except (InputError, MemoryError):
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it again as UTF-8.") from error
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not valid JSON ({error}); correct it.") from error
    except PermissionError as error:
        raise InputError(f"{path} may not be read; check its permissions.") from error
    except Exception as error:  # The gzip, XML, NIfTI and table parsers share no base class.
        detail = " ".join(str(error).split()).rstrip(".")
        raise InputError(f"{path} is damaged or cut short ({detail}); replace it.") from error


def read_if_there(path: Path) -> str:
    if not path.exists():
        return ""
    with reading(path):
        return path.read_text(encoding="utf-8-sig")


def read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        content = json.loads(path.read_bytes())
    if not isinstance(content, dict):
        raise InputError(f"{path} is not a JSON object; put its keys and values between braces.")
    return content


def stamps_of(paths: Iterable[Path]) -> list[tuple[str, int, int]]:
    """What changes when a file does, and is known without reading it."""
    files = [(path.name, path.stat()) for path in paths]
    return [(name, status.st_size, status.st_mtime_ns) for name, status in files]
