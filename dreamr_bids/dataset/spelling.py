"""Class names: one spelling for each, and a form that is safe in a file name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from dreamr_bids.dataset.tables import as_number, plain

# BIDS gives these the same meaning in its sex and handedness columns.
SEX = {"male": "m", "female": "f", "other": "o"}
SYNONYMS = {
    "sex": SEX,
    "gender": SEX,
    "handedness": {"left": "l", "right": "r", "ambidextrous": "a"},
}
MOST_NUMERIC_CLASSES = 5


class Spelling:
    """Maps each way of writing a value (`m`, `M`; `1`, `1.0`) to the commonest, or the model's."""

    def __init__(self, column: str, values: Iterable[str], known: Sequence[str] = ()) -> None:
        self._synonyms = SYNONYMS.get(plain(column), {})
        counts = Counter(_trimmed(value) for value in values if value)
        self._spelling: dict[str | float, str] = {}
        for value in (*known, *sorted(counts, key=lambda value: (-counts[value], value))):
            self._spelling.setdefault(self._key(value), value)
        self.merged = {value: self(value) for value in sorted(counts) if self(value) != value}

    def __call__(self, value: str) -> str:
        return self._spelling.get(self._key(value), value)

    def _key(self, value: str) -> str | float:
        text = unicodedata.normalize("NFKC", _trimmed(value.strip())).casefold()
        number = as_number(text)
        return self._synonyms.get(text, text) if number is None else number


def _trimmed(value: str) -> str:
    """Without stray punctuation at the end, or the decimals of a whole number."""
    return re.sub(r"^(-?\d+)(\.0+|,00?)$", r"\1", value.rstrip(",;. ") or value)


def loose_id(label: str) -> str:
    """An ID as it survives a spreadsheet, which drops leading zeros."""
    match = re.fullmatch(r"0*(\d+)(\.0+)?", label)
    return match[1] if match else label.casefold()


def is_continuous(column: str, values: Sequence[str]) -> bool:
    """Whether a column's values are measurements rather than codes."""
    distinct = set(values)
    # An age column stays one when some cells say "89+".
    numeric = sum(as_number(value.replace(",", ".")) is not None for value in distinct)
    if numeric <= 2 or numeric < len(distinct) / 2:
        return False
    return plain(column) == "age" or numeric > min(MOST_NUMERIC_CLASSES, len(values) / 2)


def safe_labels(classes: Iterable[str]) -> dict[str, str]:
    """A BIDS label for each class, distinct even where file names ignore case."""
    wishes = {name: _alphanumeric(name) for name in classes}
    labels: dict[str, str] = {}
    # Names that are valid already choose first, so they never change for another's sake.
    for name in sorted(wishes, key=lambda name: (wishes[name] != name, name)):
        taken = {label.lower() for label in labels.values()}
        options = (wishes[name], *(f"{wishes[name]}v{n}" for n in range(2, len(wishes) + 2)))
        labels[name] = next(label for label in options if label.lower() not in taken)
    return {name: labels[name] for name in wishes}


def _alphanumeric(name: str) -> str:
    name = re.sub(r"^-|-$", " minus ", name).replace("+", " plus ")
    name = re.sub(r"(?<=\d)\.(?=\d)", "p", name)
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    first, *rest = re.findall(r"[A-Za-z0-9]+", letters) or ["class"]
    # File names are limited to 255 bytes, and some classes are whole sentences.
    return (first + "".join(word[0].upper() + word[1:] for word in rest))[:40]
