"""Checks for optional dependencies, which are installed as the package's extras."""

from importlib.util import find_spec

from simlab.core.errors import InputError

EXTRAS = {
    "ant": ("antio",),
    "av": ("av",),
    "cluster": ("dask_jobqueue", "obstore"),
    "mne": ("mne",),
    "service": ("cronsim", "fastapi", "httpx", "uvicorn"),
    "spss": ("pyreadstat",),
    "xdf": ("pyxdf",),
}
"""The modules that each extra installs."""


def is_extra_installed(extra: str) -> bool:
    return all(find_spec(module_name) for module_name in EXTRAS[extra])


def require_extra(extra: str, purpose: str, alternative: str = "") -> None:
    """Raise InputError unless `extra` is installed. Call this before using its lazy imports."""
    if is_extra_installed(extra):
        return
    remedy = f'Run pip install ".[{extra}]" in simlab\'s source directory'
    if alternative:
        remedy += f", or {alternative}"
    raise InputError(f"{purpose} needs the {extra} extra. {remedy}.")
