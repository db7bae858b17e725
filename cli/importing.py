"""Past sweeps."""


def import_sweep() -> None:
    pass
