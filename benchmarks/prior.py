"""The prior against its Gaussian start, and the distilled sampler against its teacher.

Errors are measured on a fifth of each cohort that took no part in training or in early stopping.
"""

from dataclasses import replace

import torch
from cohorts import available, base_parser, load_cohort, trainer_for
from simulate import switching_scans
from tables import print_table

from dreamr_bids.models.diffusion.distillation import Split, distil, train_denoisers
from dreamr_bids.models.diffusion.gaussian import GaussianProcess
from dreamr_bids.models.diffusion.schedule import STEPS, STRIDE, add_noise
from dreamr_bids.models.presets import PRESETS
from dreamr_bids.models.randomness import stream

TIMES = (64, 128, 256, 384, 512, 640, 768, 896)


def main() -> None:
    parser = base_parser(__doc__)
    parser.set_defaults(cohorts=["qtab", "song"])
    options = parser.parse_args()
    preset = replace(PRESETS["standard"], all_fractions=True)
    errors, distances = [], []
    for name in ["switching", *available(options.cohorts)]:
        if name == "switching":
            scans = list(torch.tensor(switching_scans(100, seed=options.seed)))
            groups = list(map(str, range(len(scans))))
        else:
            cohort = load_cohort(name, options.seed)
            scans, groups = cohort.series, cohort.groups
        unseen, pairs = set(sorted(set(groups))[::5]), list(zip(scans, groups, strict=True))
        split = Split.by_group(
            *zip(*(p for p in pairs if p[1] not in unseen), strict=True), options.seed
        )
        trainer, gaussian = (
            trainer_for(f"prior-{name}", options),
            GaussianProcess(scans[0].shape[1]),
        )
        gaussian.fit(split.training)
        teacher = train_denoisers(gaussian, split, preset, trainer)
        student = distil(teacher, split, preset, trainer)

        tests = [scan[None].to(trainer.device) for scan, group in pairs if group in unseen]
        ratios = {}
        for time in TIMES:
            ours = theirs = 0.0
            for number, clean in enumerate(tests):
                noise = torch.randn(clean.shape, generator=stream(time, number)).to(clean)
                noisy = add_noise(clean, noise, time)
                ours += float((teacher(noisy, time) - clean).square().sum())
                theirs += float((gaussian(noisy, time) - clean).square().sum())
            ratios[f"t = {time}"] = ours / theirs
        errors.append({"cohort": name} | ratios)

        start = torch.randn(2, *tests[0].shape[1:], generator=stream("start")).to(trainer.device)
        end = teacher.roll_out(start, STEPS)
        ends = {
            "distilled": student.roll_out(start, STEPS),
            "undistilled": teacher.roll_out(start, STEPS, STRIDE),
        }
        distances.append(
            {"cohort": name} | {k: f"{(v - end).square().mean():.2g}" for k, v in ends.items()}
        )
    print("Squared error of the prior over the Gaussian's:\n")
    print_table(errors)
    print("Mean squared distance of 8 steps from the teacher's 1024:\n")
    print_table(distances)


if __name__ == "__main__":
    main()
