"""Plain equivalents of native kernels, written with torch's operators. Each is named in the report when it runs."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, NoReturn

from ..driver import Driver
from . import packages

_driver: Driver


def install(driver: Driver) -> None:
    global _driver
    _driver = driver
    packages.install(driver)


def is_estimate() -> bool:
    return _driver.probe.orders.backend == "estimate"


def stand_in(name: str, detail: str, *, same_memory: bool = False) -> None:
    """`same_memory` says that it keeps what the kernel keeps. Otherwise an estimate would count the wrong bytes."""
    if is_estimate() and not same_memory:
        refuse(name, "what its kernels keep in memory is not known")
    _driver.probe.stood_in("kernel", name, detail)


def stands_in(name: str, detail: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def decorate(plain: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(plain)
        def named(*args: Any, **kwargs: Any) -> Any:
            stand_in(name, detail)
            return plain(*args, **kwargs)

        return named

    return decorate


def refuse(name: str, why: str) -> NoReturn:
    _driver.refuse(name, why)


def refuse_options(name: str, **options: Any) -> None:
    """Any of them that is set has no equivalent."""
    for option, value in options.items():
        if value is not None and not (isinstance(value, (int, float)) and not value):
            refuse(name, f"torch has no equivalent of it with `{option}`")
