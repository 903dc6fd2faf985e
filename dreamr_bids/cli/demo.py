"""The `dreamr-demo` command."""

import sys
from collections.abc import Sequence

from dreamr_bids.cli.main import guarded, run
from dreamr_bids.cli.parser import Parser
from dreamr_bids.errors import InputError
from dreamr_bids.models.presets import PRESETS
from dreamr_bids.steps.planning.settings import absolute


def main(arguments: Sequence[str] | None = None) -> int:
    return guarded(lambda: _demonstrate(arguments))


def _demonstrate(arguments: Sequence[str] | None) -> int:
    parser = Parser(
        prog="dreamr-demo",
        description="Simulate a cohort with planted effects, explain it, and score the result.",
    )
    parser.add_argument("folder", type=absolute, metavar="DIR", help="gets bids/ and out/")
    parser.add_argument("--preset", choices=PRESETS, default="standard", help="as for dreamr")
    given = parser.parse_args(arguments)

    from dreamr_bids.dataset.files import read_json
    from dreamr_bids.demo.dataset import NAME, atlas_path, write_dataset
    from dreamr_bids.demo.planted import plant
    from dreamr_bids.steps.recovery import score_outputs

    bids, out, cohort = given.folder / "bids", given.folder / "out", plant()
    description = bids / "dataset_description.json"
    ours = read_json(description).get("Name") == NAME if description.exists() else None
    if ours is False or (not ours and bids.exists() and not atlas_path(bids).exists()):
        raise InputError(f"{bids} holds other data; give the demo a folder of its own.")
    print(f"This data is SIMULATED: {len(cohort.labels)} participants, with planted differences.")
    if not ours:
        write_dataset(cohort, bids)
    options = ["--atlas", str(atlas_path(bids)), "--preset", given.preset]
    for command in ([bids, out, "participant", *options], [bids, out, "group"]):
        print("Running: dreamr", *command, flush=True)
        if code := run(list(map(str, command))):
            return code

    found, flags = score_outputs(cohort, out)
    print(
        "Recovery of the planted effects in the simulated data (a ROC area of 0.5 is chance):\n"
        f"  connections: ROC area {found.edges:.2f}, {found.signs:.0%} with the right sign\n"
        f"  regions:     ROC area {found.regions:.2f}\n"
        f"  activity:    r = {found.response:.2f} with the planted response\n"
        f"  flags:       {flags.found} of {flags.planted} planted, {flags.false} false\n"
        f"Open {out / 'group.html'}"
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
