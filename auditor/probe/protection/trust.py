"""Has Python's TLS trust the gateway, and the gateway trust the authorities that the job adds."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ..shared_names import AUTHORITY, BUNDLE, TRUSTED_BY_THE_JOB
from ..state import Probe
from ..tracing.patching import wrap


def install(probe: Probe) -> None:
    probe.imports.after("ssl", partial(_patch, probe.orders.scratch))


def _patch(scratch: str, ssl: Any) -> None:
    load = ssl.SSLContext.load_verify_locations

    def place_for(content: bytes) -> str:
        return os.path.join(scratch, TRUSTED_BY_THE_JOB, hashlib.sha256(content).hexdigest())

    def share(
        real: Callable[..., Any], context: Any, cafile: Any = None, capath: Any = None, cadata: Any = None
    ) -> Any:
        result = real(context, cafile, capath, cadata)
        if cadata and not isinstance(cadata, str):
            cadata = ssl.DER_cert_to_PEM_cert(bytes(cadata))
        contents = [cadata.encode()] if cadata else []
        # The job may remove its file before it connects.
        if cafile and os.fsdecode(cafile) != os.path.join(scratch, BUNDLE):
            with suppress(OSError), open(cafile, "rb") as file:
                contents.append(file.read())
        for content in contents:
            with suppress(OSError), open(place_for(content), "xb") as copy:
                copy.write(content)
        if capath:
            with suppress(OSError):
                os.symlink(os.path.abspath(capath), place_for(os.fsencode(capath)))
        return result

    def trusting(real: Callable[..., Any], context: Any, /, *args: Any, **kwargs: Any) -> Any:
        with suppress(OSError):
            load(context, os.path.join(scratch, AUTHORITY))
        return real(context, *args, **kwargs)

    wrap(ssl.SSLContext, "load_verify_locations", share)
    for name in ("wrap_socket", "wrap_bio"):
        wrap(ssl.SSLContext, name, trusting)
