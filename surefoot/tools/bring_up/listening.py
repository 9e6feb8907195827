"""A robot's devices, connected but never energised, for the tools that bring it up."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from surefoot.drivers.driver import Driver
from surefoot.runtime.processes.ownership import claim

PATIENCE = 6.0  # s for every device to finish its set-up


@contextmanager
def connected(drivers: list[Driver]) -> Iterator[None]:
    """Raises `SurefootError` if a controller owns one of their buses."""
    with ExitStack() as stack:
        stack.enter_context(claim(drivers))
        for driver in drivers:
            driver.connect()
            stack.callback(driver.close)
        yield
