"""The exception that selects a response's HTTP status."""

from http import HTTPStatus

from simlab.core.errors import InputError


class ApiError(InputError):
    """An error that the API returns with `status`. Any other `InputError` has status 422."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status
