"""Running a classifier over samples of mixed lengths."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

Classifier = Callable[[Tensor], Tensor]  # (batch, time, regions) to (batch, outputs)

BATCH_FRAMES = 2048


def batches(
    samples: Sequence[Tensor], size: int | None = None, at_once: int = BATCH_FRAMES
) -> Iterator[list[int]]:
    """Yield the positions of equally long samples: `size` of them, or about `at_once` frames.

    Nothing is padded, so a sample's result cannot depend on the others in its batch.
    """
    by_length: dict[int, list[int]] = {}
    for position, sample in enumerate(samples):
        by_length.setdefault(len(sample), []).append(position)
    for frames, positions in by_length.items():
        count = size or max(1, at_once // frames)
        for start in range(0, len(positions), count):
            yield positions[start : start + count]


@torch.no_grad()
def predict(classifier: Classifier, samples: Sequence[Tensor], device: torch.device) -> Tensor:
    """The outputs for each sample, on the CPU."""
    outputs: dict[int, Tensor] = {}
    for positions in batches(samples):
        batch = torch.stack([samples[position] for position in positions]).to(device)
        outputs.update(zip(positions, classifier(batch).float().cpu(), strict=True))
    return torch.stack([outputs[position] for position in range(len(samples))])


def predict_by_fold(
    classifier_of: Callable[[int], Classifier],
    samples: Sequence[Tensor],
    folds: Tensor,
    device: torch.device,
) -> Tensor:
    """The outputs for each sample from the classifier of its fold, which `folds` gives."""
    order, parts = folds.argsort(stable=True), []
    for rows in order.split(folds.unique(return_counts=True)[1].tolist()):
        own = [samples[row] for row in rows.tolist()]
        parts.append(predict(classifier_of(int(folds[rows[0]])), own, device))
    return torch.cat(parts)[order.argsort()]
