"""Phrases that the launch rules share."""

from auditor.rule import Related
from auditor.rule.launches import Hardware, Launch

NO_CLUSTER = "A dry run cannot confirm it, since it starts the ranks itself on one machine and runs no shell script."

_LAUNCHERS = {"accelerate": "`accelerate launch`", "fabric": "`fabric run`"}


def launcher_of(launch: Launch) -> str:
    return _LAUNCHERS.get(launch.launcher, f"`{launch.launcher}`")


def command_link(launch: Launch) -> Related:
    return Related.at(launch.location, f"starts `{launch.module or launch.script}`")


def hardware_links(hardware: Hardware) -> list[Related]:
    event = hardware.event
    counts = [count for count in (hardware.devices, hardware.nodes) if count]
    elsewhere = [count.link(f"gives {count.shown}") for count in counts if not event.at.contains(count.at)]
    return [*elsewhere, Related.at(event.at, f"the {event.owner} gets {' and '.join(one.shown for one in counts)}")]
