"""The commands that write REG data: `import` and `simulate`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from simlab.cli.flags import drop_unset_flags
from simlab.cli.option_flags import add_parameters, build_parameters
from simlab.core.options import declare_option
from simlab.core.validation import MAX_SEED
from simlab.io.archive.options import ImportOptions
from simlab.recordings.simulation.options import RegSimulationOptions
lazy from simlab.cli.progress import show_progress
lazy from simlab.io.archive.importing import import_archive
lazy from simlab.io.simulating import simulate_archive
lazy from simlab.jobs.loading import parse_options

app = typer.Typer()


@dataclass(frozen=True, kw_only=True)
class _SeededRegSimulationOptions(RegSimulationOptions):
    seed: int | None = declare_option(
        None, help="Seed of the random draws.", ge=0, le=MAX_SEED, default_text="a fresh one"
    )


@app.command("import")
@add_parameters(build_parameters(ImportOptions, exclude=("channels", "exclude")))
def import_files(
    out: Annotated[Path, typer.Option(metavar="PATH", help="The archive to create or extend.")],
    **flags: Any,
) -> None:
    """Store REG files in one compact Zarr archive, or add new days to it."""
    arguments = parse_options(ImportOptions, drop_unset_flags(flags)).to_dict()
    files = arguments.pop("files")
    with show_progress("days") as progress:
        summary = import_archive(files, out, progress=progress, **arguments)
    print(summary)


@app.command("simulate")
@add_parameters(build_parameters(_SeededRegSimulationOptions))
def simulate_network(
    out: Annotated[
        Path,
        typer.Option(
            metavar="PATH", help="A new directory for day files, or NAME.zarr for an archive."
        ),
    ],
    **flags: Any,
) -> None:
    """Write a realistic REG archive with a known ground truth."""
    arguments = parse_options(_SeededRegSimulationOptions, drop_unset_flags(flags)).to_dict()
    seed = arguments.pop("seed")
    with show_progress("days") as progress:
        network = simulate_archive(out, progress=progress, rng=seed, **arguments)
    print(network)
