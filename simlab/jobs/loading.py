"""Parsing of jobs and profiles, from dicts and TOML files."""

import copy
import difflib
import itertools
import tomllib
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
lazy from pydantic_core import ErrorDetails

from simlab.core.errors import InputError
from simlab.core.options import Options
from simlab.core.validation import validate_integer
from simlab.jobs.base import Job
from simlab.jobs.profiles import PROFILE_TYPES, Profile
from simlab.jobs.registry import KINDS
from simlab.jobs.schema import build_job_model, build_options_model

type JobLike = Job | Mapping[str, Any] | str | Path
type ProfileLike = Profile | Mapping[str, Any] | str | Path

_MAX_WORKERS = 1024
_MAX_REPORTED_ERRORS = 5


def load_job(job: JobLike) -> Job:
    """Validate a job, given as a dict, a TOML file or a `Job`. Paths are relative to the file."""
    if isinstance(job, Job):  # a copy has no cached inputs, so it reads them again
        return copy.replace(job)
    return _parse_source("job", job, _parse_job)


def load_profile(
    profile: ProfileLike | None, address: str | None = None, workers: int | None = None
) -> Profile:
    """Validate a profile. A scheduler's `address` and a number of `workers` override its own."""
    overrides: dict[str, Any] = {} if address is None else {"address": address}
    if workers is not None:
        overrides["workers"] = validate_integer("workers", workers, 1, _MAX_WORKERS)

    def parse_profile(fields: Mapping[str, Any], base_directory: Path) -> Profile:
        default_cluster = "scheduler" if address is not None or "address" in fields else "local"
        if not fields and isinstance(profile, str | Path):  # the job might run on a login node
            raise InputError('It is empty. To run on this machine, write cluster = "local".')
        cluster = _validate_name("cluster", fields.get("cluster", default_cluster), PROFILE_TYPES)
        if cluster != "local" and workers is not None:
            raise InputError("Give workers or a cluster, not both: a cluster has its own workers.")
        if cluster != "scheduler" and address is not None:
            raise InputError(f"Give a scheduler or the cluster {cluster!r}, not both.")
        return _validate_fields(PROFILE_TYPES[cluster], {**fields, **overrides}, base_directory)

    return _parse_source("profile", {} if profile is None else profile, parse_profile)


def parse_options[Parsed: Options](options_class: type[Parsed], flags: Mapping[str, Any]) -> Parsed:
    """Parse the flags of a command that is not a job, as a job's flags would be parsed."""
    model = build_options_model(options_class)
    return options_class(**dict(_validate_fields(model, flags, Path())))


def _parse_job(fields: Mapping[str, Any], base_directory: Path) -> Job:
    job_class = KINDS[_validate_name("kind", fields.get("kind"), KINDS)].job_class
    values = dict(_validate_fields(build_job_model(job_class), fields, base_directory))
    del values["kind"], values["format_version"]
    return job_class(**values)


def _parse_source[Parsed](
    noun: str, source: object, parse: Callable[[Mapping[str, Any], Path], Parsed]
) -> Parsed:
    """Call `parse` with the fields of a profile, a dict or a TOML file, and their directory."""
    if isinstance(source, Profile | Mapping):
        return parse(dict(source), Path())
    if not isinstance(source, str | Path):
        raise InputError(f"A {noun} is a dict or the path of a TOML file, not {source!r:.80}.")
    path = Path(source).expanduser()
    try:
        return parse(tomllib.loads(path.read_text("utf-8-sig")), path.parent)
    except OSError as error:
        raise InputError(f"Cannot read the {noun} file {path}: {error.strerror}.") from None
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path} is not a TOML file in UTF-8: {error}.") from None
    except InputError as error:
        raise InputError(f"In {path}: {error}") from None


def _validate_fields[Model: BaseModel](
    model: type[Model], fields: Mapping[str, Any], base_directory: Path
) -> Model:
    try:
        return model.model_validate(fields, context={"base_directory": base_directory})
    except ValidationError as error:
        # A value that fits no member of a union gives one error for each member.
        groups = itertools.groupby(error.errors(), lambda item: (item["loc"][0], id(item["input"])))
        messages = [_format_error(list(group), model.model_fields) for _, group in groups]
        raise InputError(" ".join(messages[:_MAX_REPORTED_ERRORS])) from None


def _validate_name(key: str, name: object, known_names: Collection[str]) -> str:
    if isinstance(name, str) and name in known_names:
        return name
    problem = f"The key {key!r} is missing." if name is None else f"Unknown {key} {name!r}."
    raise InputError(f"{problem} {_format_suggestion(name, known_names)}")


def _format_error(errors: list[ErrorDetails], known_keys: Collection[str]) -> str:
    """Describe the errors of one value in one sentence."""
    details = errors[0]
    key = details["loc"][0]
    if details["type"] == "extra_forbidden":
        return f"Unknown key {key!r}. {_format_suggestion(key, known_keys)}"
    if details["type"] == "missing":
        return f"The key {key!r} is missing."
    reasons = dict.fromkeys(
        error["msg"].removeprefix("Value error, ").replace("Input", "it").rstrip(".")
        for error in errors
    )
    explanation = ", or ".join(reasons).replace(", or it should be ", ", or ")
    return f"{key} cannot be {details['input']!r:.80}: {explanation}."


def _format_suggestion(name: object, known_names: Collection[str]) -> str:
    if matches := difflib.get_close_matches(str(name).lower(), known_names, n=1):
        return f"Did you mean {matches[0]!r}?"
    return f"Choose from {', '.join(known_names)}."
