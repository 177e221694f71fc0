"""What every line of the probe's journal has."""

from msgspec import Struct


class JournalEvent(Struct, kw_only=True, tag_field="kind", forbid_unknown_fields=True):
    time: float
