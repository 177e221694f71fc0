"""The loopback port on which a job's ranks meet."""

import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from auditor.probe.shared_names import LOOPBACK


@contextmanager
def reserved_port() -> Iterator[int]:
    """Torch takes seconds to load before it listens, and the kernel must not hand the port to another run meanwhile."""
    with socket.socket() as holder:
        holder.bind((LOOPBACK, 0))
        port = int(holder.getsockname()[1])
        if sys.platform == "linux":
            # Torch's store sets this too, and may then share the port with a socket that does not listen.
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        else:
            holder.close()
        yield port
