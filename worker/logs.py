"""One log format for every process of the service."""

import logging


def configure_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("shiftproof").setLevel(logging.INFO)
