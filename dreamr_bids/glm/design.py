"""Design matrices from events, through nilearn, and contrasts of their conditions.

A contrast's expression is parsed and never executed.
"""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from nilearn.glm.first_level import compute_regressor, make_first_level_design_matrix

from dreamr_bids.dataset.events import Event
from dreamr_bids.dataset.spelling import safe_labels
from dreamr_bids.errors import InputError
from dreamr_bids.glm.options import CUTOFF

HRF = "spm"


def task_regressors(
    events: Sequence[Event], durations: Mapping[str, float], frames: int, tr: float, start: float
) -> np.ndarray:
    """(frames, conditions), for a first frame at `start` seconds on the events' clock.

    A lone event of the typical duration peaks at 1, so a coefficient is that event's peak
    response. Unscaled, a brief event's coefficient would be many times its signal change.
    """
    design = np.zeros((frames, len(durations)))
    for column, (name, typical) in zip(design.T, durations.items(), strict=True):
        own = [(event.onset - start, event.duration, 1) for event in events if event.label == name]
        if own:
            column[:] = _response(own, tr * np.arange(frames), 50)
            # The same time step as above, since it sets the size of an event of no duration.
            column /= _response([(0, typical, 1)], np.arange(0, 32, tr / 10), 5).max()
    return design


def drift_regressors(usable: np.ndarray, tr: float) -> np.ndarray:
    """The constant and the high-pass cosines, from the first usable frame as fMRIPrep's are."""
    first = int(usable.argmax())
    times = tr * np.arange(len(usable) - first)
    drifts = make_first_level_design_matrix(times, high_pass=1 / CUTOFF).to_numpy()
    return np.pad(drifts, ((first, 0), (0, 0)))


@dataclass(frozen=True)
class GlmContrast:
    label: str  # for file names
    expression: str
    weights: tuple[float, ...]  # one for each condition


def parse_contrasts(texts: Sequence[str], conditions: Sequence[str]) -> list[GlmContrast]:
    """Read `[label=]expression` texts; without any, each condition is a contrast."""
    parsed = {}
    for text in dict.fromkeys(texts or conditions):
        named = re.fullmatch(r"\s*([A-Za-z0-9]+)\s*=(.+)", text)
        if named and not any("=" in name and text.startswith(name) for name in conditions):
            name, expression = named[1], named[2].strip()
        else:
            name, expression = _in_words(text, conditions), text
        if name in parsed:
            raise InputError(f"Two contrasts are called {name}; name them apart, as in one=a-b.")
        parsed[name] = expression, tuple(contrast_weights(expression, conditions).tolist())
    return [GlmContrast(label, *parsed[name]) for name, label in safe_labels(parsed).items()]


def contrast_weights(expression: str, conditions: Sequence[str]) -> np.ndarray:
    """The weights of a linear expression such as `house - face`, `(a + b) / 2` or `a > b`."""
    wrong = InputError(
        f"The contrast {expression!r} is not a weighted sum of conditions; write it as "
        "'a - b', 'a > b' or '(a + b) / 2 - c'."
    )
    units = {f"_{k}": unit for k, unit in enumerate(np.eye(len(conditions)))}

    def value(node: ast.expr) -> np.ndarray:
        """A number (0-dimensional) or a vector of weights."""
        match node:
            case ast.Name(name):
                return units[name]
            case ast.Constant(int(number) | float(number)):
                return np.array(float(number))
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return -value(operand) if isinstance(sign, ast.USub) else value(operand)
            case ast.Compare(left, [ast.Gt()], [right]) | ast.Compare(right, [ast.Lt()], [left]):
                return value(ast.BinOp(left, ast.Sub(), right))
            case ast.BinOp(left, operator, right):
                first, second = value(left), value(right)
                match operator:
                    case ast.Add() if first.ndim == second.ndim:
                        return first + second
                    case ast.Sub() if first.ndim == second.ndim:
                        return first - second
                    case ast.Mult() if first.ndim + second.ndim < 2:
                        return first * second
                    case ast.Div() if second.ndim == 0 and second:
                        return first / second
        raise wrong

    parts = _split(expression, conditions)
    for word in re.findall(r"(?<![\w.])\d*[^\W\d]\w*", " ".join(parts[::2])):
        if not re.fullmatch(r"\d+e\d*", word):
            raise InputError(
                f"The contrast {expression!r} names {word}, which is not a condition; "
                f"choose from {', '.join(conditions)}."
            )
    parts[1::2] = [f" _{conditions.index(name)} " for name in parts[1::2]]
    try:
        weights = value(ast.parse("".join(parts).replace("#", "?").strip(), mode="eval").body)
    except (SyntaxError, ValueError, KeyError, OverflowError, RecursionError):
        raise wrong from None
    if not (weights.ndim and weights.any() and np.isfinite(weights).all()):
        raise wrong
    return weights


def _split(expression: str, conditions: Sequence[str]) -> list[str]:
    """Other text and condition names in turn. A name may hold spaces or signs; the longest wins."""
    names = "|".join(map(re.escape, sorted(conditions, key=len, reverse=True)))
    return re.split(rf"(?<![\w.])({names})(?![\w.])", expression)


def _in_words(expression: str, conditions: Sequence[str]) -> str:
    words = {"-": "minus", ">": "minus", "<": "below", "*": "times", "/": "over"}
    table = str.maketrans({sign: f" {word} " for sign, word in words.items()})
    parts = _split(expression, conditions)
    parts[::2] = [part.translate(table) for part in parts[::2]]
    return "".join(parts)


def _response(events: Sequence[tuple[float, ...]], times: np.ndarray, steps: int) -> np.ndarray:
    return compute_regressor(np.transpose(events), HRF, times, oversampling=steps)[0][:, 0]
