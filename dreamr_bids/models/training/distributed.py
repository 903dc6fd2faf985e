"""The processes that train one model together: this one alone, or all that `torchrun` started."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
from torch import Tensor, distributed

from dreamr_bids.errors import InputError

Returned = TypeVar("Returned")

PATIENCE = timedelta(days=7)  # one rank may train for long while another waits


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1

    def shard(self, batch: Tensor) -> Tensor:
        """This rank's rows of a batch that every rank has drawn alike."""
        return batch[self.rank :: self.size]

    def all_reduce(self, tensors: Sequence[Tensor], weight: float) -> None:
        """Replace each tensor by the sum over ranks of `weight` times theirs."""
        if self.size > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors]) * weight
            distributed.all_reduce(flat)
            for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
                tensor.copy_(part.view_as(tensor))

    def scatter(
        self, jobs: Sequence[Callable[[], Returned]], run: Callable[[Sequence], list[Returned]]
    ) -> list[Returned]:
        """Have each rank `run` its share of the jobs, and give every rank all results in order."""
        results: list = [run(jobs[self.rank :: self.size])] * self.size
        if self.size > 1:
            distributed.all_gather_object(results, results[0])
        return [results[number % self.size][number // self.size] for number in range(len(jobs))]

    def barrier(self) -> None:
        if self.size > 1:
            distributed.barrier()


@contextmanager
def join_torchrun(device: torch.device) -> Iterator[tuple[Ranks, torch.device]]:
    """Join the ranks of `torchrun`, each on a GPU of its own where there are any."""
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        if device.index >= (count := torch.cuda.device_count()):
            raise InputError(
                f"torchrun started more ranks than this machine's {count} GPU(s); "
                "pass it --nproc-per-node gpu."
            )
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
    try:
        yield Ranks(distributed.get_rank(), distributed.get_world_size()), device
    finally:
        distributed.destroy_process_group()
