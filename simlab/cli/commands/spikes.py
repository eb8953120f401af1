"""The `simulate-spikes` command. The `spikes` command is derived from its job."""

from pathlib import Path
from typing import Annotated, Any

import typer

from simlab.cli.flags import drop_unset_flags
from simlab.cli.option_flags import add_parameters, build_parameters
from simlab.spikes.options import SpikeSimulationOptions
lazy from simlab.io.formats.audio import write_simulated_audio
lazy from simlab.jobs.loading import parse_options
lazy from simlab.spikes.simulation import simulate

app = typer.Typer()


@app.command("simulate-spikes")
@add_parameters(build_parameters(SpikeSimulationOptions))
def simulate_spikes(
    out: Annotated[
        Path,
        typer.Option(metavar="NAME.wav", help="Also writes NAME-events.txt and NAME-truth.csv."),
    ],
    seed: Annotated[
        int | None,
        typer.Option(metavar="INTEGER", help="Seed of the random draws.  [default: a fresh one]"),
    ] = None,
    **flags: Any,
) -> None:
    """Write a spike recording with markers and a known ground truth."""
    options = parse_options(SpikeSimulationOptions, drop_unset_flags(flags))
    recording = simulate(**options.to_dict(), rng=seed)
    print(*write_simulated_audio(recording, out), sep="\n")
