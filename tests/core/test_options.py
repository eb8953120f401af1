from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Literal

import numpy as np
import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from simlab import InputError
from simlab.cli.flags import drop_unset_flags
from simlab.cli.option_flags import add_parameters, build_parameters
from simlab.core.options import Options, declare_option
from simlab.jobs.loading import parse_options
from simlab.jobs.schema import build_options_model


@dataclass(frozen=True, kw_only=True)
class ExampleOptions(Options):
    """One option of each type."""

    sizes: Sequence[int] = declare_option(
        help="Sizes.", ge=2, le=10**6, min_items=1, max_items=3, sorted_unique=True
    )
    keep: float = declare_option(
        0.5, help="A fraction.", gt=0, lt=1, parse=lambda value: float(Fraction(value))
    )
    method: Literal["fast", "exact"] | None = declare_option(None, help="A method.")
    length: int | str = declare_option(300, help="A count or a duration.")
    screen: bool = declare_option(True, help="A switch.")
    files: Sequence[Path] = declare_option((), help="Files.", repeatable=True, flags=("--file",))


def invoke_command(*arguments):
    """Return the output of a command with ExampleOptions's flags, and the options it parsed."""
    app, parsed = typer.Typer(rich_markup_mode=None, add_completion=False), []

    @app.command()
    @add_parameters(build_parameters(ExampleOptions))
    def parse_flags(**flags):
        parsed.append(parse_options(ExampleOptions, drop_unset_flags(flags)))

    return CliRunner().invoke(app, arguments, catch_exceptions=False).output, parsed


@given(st.lists(st.integers(2, 10**6), min_size=1, max_size=3))
def test_python_values_job_keys_and_flags_give_equal_options(sizes):
    expected = ExampleOptions(sizes=np.array(sizes, float))
    assert expected.sizes == tuple(sorted(set(sizes)))
    assert {type(size) for size in expected.sizes} == {int}
    assert parse_options(ExampleOptions, {"sizes": sizes}) == expected
    assert invoke_command("--sizes", ",".join(map(str, sizes)))[1] == [expected]


def test_flags_are_parsed_by_their_declared_types():
    flags = "--sizes 1e3 --keep 3/4 --method exact --length 2s --no-screen --file a,b --file c"
    files = [Path.cwd() / "a,b", Path.cwd() / "c"]
    expected = ExampleOptions(
        sizes=1000, keep=0.75, method="exact", length="2s", screen=False, files=files
    )
    assert invoke_command(*flags.split())[1] == [expected]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("sizes", [2, 1], "an integer from 2 to 1,000,000, not 1"),
        ("sizes", 2.5, "an integer from 2 to 1,000,000, not 2.5"),
        ("sizes", True, "not True"),
        ("sizes", None, "not None"),
        ("sizes", [[2, 3]], r"not \[2, 3\]"),
        ("sizes", 10**30, "an integer from 2"),
        ("sizes", [], "from 1 to 3 items, not 0"),
        ("keep", 1, "above 0 and below 1, not 1"),
        ("keep", float("nan"), "not nan"),
        ("method", "slow", "'fast' or 'exact' or None, not 'slow'"),
    ],
)
def test_python_and_job_files_reject_the_same_values(name, value, message):
    values = {"sizes": 2, name: value}
    with pytest.raises(InputError, match=f"^{name} must.*{message}"):
        ExampleOptions(**values)
    with pytest.raises(InputError, match=f"^{name} cannot be"):
        parse_options(ExampleOptions, values)


def test_help_shows_types_bounds_and_defaults():
    text = " ".join(invoke_command("--help")[0].split())
    assert "--sizes INTEGER,... Sizes. [from 2 to 1,000,000] [required]" in text
    assert "--keep FLOAT A fraction. [above 0 and below 1; default: 0.5]" in text
    assert "--method fast|exact A method." in text
    assert "--screen / --no-screen A switch. [default: on]" in text


def test_the_json_schema_has_bounds_defaults_and_help():
    properties = build_options_model(ExampleOptions).model_json_schema()["properties"]
    assert properties["sizes"]["items"] == {"type": "integer", "minimum": 2, "maximum": 10**6}
    assert properties["sizes"]["maxItems"] == 3
    assert (properties["keep"]["default"], properties["keep"]["description"]) == (
        0.5,
        "A fraction.",
    )


def test_from_mapping_ignores_other_names():
    assert ExampleOptions.from_mapping({"sizes": 4, "rng": 1}) == ExampleOptions(sizes=[4])


def test_bounds_on_a_type_that_would_ignore_them_are_rejected():
    @dataclass(frozen=True)
    class TupleOptions(Options):
        weights: tuple[float, ...] = declare_option((), help="Weights.", ge=0)

    with pytest.raises(TypeError, match="weights has bounds"):
        TupleOptions()
