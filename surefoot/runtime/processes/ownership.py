"""Only one controller may own a robot's buses."""

import hashlib
import socket
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from surefoot.drivers.driver import Driver
from surefoot.errors import SurefootError


@contextmanager
def claim(drivers: Iterable[Driver]) -> Iterator[None]:
    """The claims last until every process that holds them has left the block, or ended.

    They are names in the kernel's abstract socket space, so they need no file, and span users and sandboxes.
    """
    with ExitStack() as stack:
        for name in (name for driver in drivers for name in driver.resources):
            held = stack.enter_context(socket.socket(socket.AF_UNIX))
            try:
                held.bind(f"\0surefoot/{hashlib.sha256(name.encode()).hexdigest()}")
            except OSError:
                raise SurefootError(f"{name} belongs to another Surefoot controller; stop that one first") from None
        yield
