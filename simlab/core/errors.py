"""The exceptions that simlab raises deliberately. Each message names the cause and the remedy."""


class SimlabError(Exception):
    """An error that the user can correct. The command line prints it and exits with status 2."""


class InputError(SimlabError, ValueError):
    """An invalid argument, job file or data file."""


class StoreError(SimlabError):
    """A result store that is locked, belongs to another job, or cannot be read or written."""


class ClusterError(SimlabError):
    """A Dask cluster that is unreachable or cannot run the job."""
