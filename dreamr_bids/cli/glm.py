"""The `glm` level: its plan, its run, and what it prints."""

from dreamr_bids.bayes.options import GlmOptions
from dreamr_bids.bayes.plan import Model, plan_models
from dreamr_bids.bayes.stored import other_fits, stored_files
from dreamr_bids.cli.engine import execute
from dreamr_bids.cli.plan import select_runs
from dreamr_bids.cli.plugins import read_plugin
from dreamr_bids.cli.resources import WORKER_MB, allot
from dreamr_bids.cli.settings import Settings
from dreamr_bids.cli.summary import print_reports
from dreamr_bids.dataset.events import find_events
from dreamr_bids.dataset.outputs import read_sidecar
from dreamr_bids.derivatives.description import write_description
from dreamr_bids.workflows.glm import init_glm_wf

# Bytes for each voxel of a 2 mm brain: per frame, per condition and per pair of conditions.
VOXELS, PER_FRAME, PER_CONDITION, PER_PAIR = 250_000, 6, 800, 80


def glm(settings: Settings) -> dict[str, str]:
    selection, options = select_runs(settings), _options(settings)
    read_plugin(settings)
    events = find_events(selection.dataset, selection.runs)
    tasks = {run.task for run in selection.runs if run.name in events}
    runs = [run for run in selection.runs if run.task in tasks or not tasks]
    models, failures = plan_models(runs, events, options)
    failures |= selection.failures

    notes = list(selection.notes)
    if resting := sorted({str(run.task) for run in selection.runs if run.task not in tasks}):
        notes.append(f"Left out, having no events: task {', '.join(resting)}.")
    runs = [run for model in models for run in model.runs]
    labels = dict.fromkeys(contrast.label for model in models for contrast in model.contrasts)
    notes.append(
        f"{'Would fit' if settings.dry_run else 'Fitting'} {len(models)} model(s) to {len(runs)} "
        f"run(s) in {runs[0].space or 'native space'}, with the {options.prior} prior and "
        f"AR({options.order}) noise; denoising: {options.denoise}; contrasts: {', '.join(labels)}."
    )
    print("\n".join(notes), flush=True)
    if settings.dry_run:
        for model in models:
            for note in model.notes:
                print(f"{model.name}: {note}")
        return failures

    megabytes = max(map(_megabytes, models))
    resources = allot(settings, runs, worker_mb=megabytes)
    workflow = init_glm_wf(models, options, settings.output_dir, resources, megabytes / 1024)
    write_description(settings.output_dir, selection.dataset)
    failures |= execute(workflow, settings, resources)
    _print_results([model for model in models if model.name not in failures], settings)
    return failures


def _options(settings: Settings) -> GlmOptions:
    return GlmOptions(
        contrasts=settings.contrast,
        prior=settings.spatial_prior,
        order=settings.ar_order,
        threshold=settings.effect_threshold,
        compare=settings.compare,
        column=settings.condition_column,
        meshes=settings.surface_mesh,
        denoise=settings.denoise or GlmOptions.denoise,
        dummy_scans=settings.dummy_scans,
        seed=settings.random_seed or 0,
    )


def _megabytes(model: Model) -> int:
    frames, count = sum(len(each.design) for each in model.designs), len(model.durations)
    return (
        WORKER_MB
        + VOXELS * (PER_FRAME * frames + PER_CONDITION * count + PER_PAIR * count**2) // 2**20
    )


def _print_results(models: list[Model], settings: Settings) -> None:
    for model in models:
        if files := stored_files(model, settings.output_dir):  # unless another job replaced them
            sidecar = read_sidecar(files[-1])
            for each in sidecar["Comparisons"]:
                factor, verdict = each["LogBayesFactor"], each["Verdict"]
                print(f"{model.name}: log Bayes factor {factor:+.1f}, {verdict}.")
            for warning in sidecar["Warnings"]:
                print(f"{model.name}: {warning}")
        if others := other_fits(model, settings.output_dir):
            print(
                f"{model.name}: {len(others)} earlier effect map(s) of these runs, such as "
                f"{others[0].stem}, come from other inputs or options; remove any not wanted."
            )
    print_reports([model.runs[0] for model in models], settings.output_dir)
