"""Sharing the machine's cores and memory among the runs."""

import os
from collections.abc import Sequence

from dreamr_bids.dataset.runs import Run
from dreamr_bids.derivatives.options import Resources
from dreamr_bids.steps.planning.settings import Settings

WORKER_MB = 1500
# With fewer runs, starting a process costs more than it saves.
IMAGES_PER_WORKER, SERIES_PER_WORKER = 4, 12
TRAINING_THREADS = 8  # the networks are too small to use more


def cores(settings: Settings) -> int:
    """A scheduler may give a job fewer cores than the machine has."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    ranks_here = int(os.environ["LOCAL_WORLD_SIZE"]) if settings.ranks > 1 else 1
    return max(1, (settings.nprocs or allowed or 1) // ranks_here)


def allot(
    settings: Settings,
    runs: Sequence[Run],
    device: str = "cpu",
    most_jobs: int = 0,
    worker_mb: int = WORKER_MB,
) -> Resources:
    """Prefer processes to threads, as far as there is work and memory for them."""
    available = cores(settings)
    most_threads = min(available, settings.omp_nthreads or TRAINING_THREADS)
    least = SERIES_PER_WORKER if runs[0].regional else IMAGES_PER_WORKER
    limits = [available, len({run.subject for run in runs}), len(runs) // least]
    limits += [settings.mem_mb // worker_mb] if settings.mem_mb else []
    jobs = max(1, min(*limits, most_jobs or available))
    threads = min(most_threads, available // jobs)
    return Resources(
        device, jobs, threads, most_threads, progress=True, torchrun=settings.ranks > 1
    )
