"""What the client raises."""


class ServiceError(Exception):
    """The service refused a request, or, where `status` is None, could not be reached."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
