"""The collectives that each rank ran, and ranks that wait for one another in vain."""

from msgspec import Struct

from auditor.model.journal_event import JournalEvent


class CollectiveEntered(JournalEvent, tag="collective"):
    name: str


CollectiveEvent = CollectiveEntered


class Hang(Struct, frozen=True, kw_only=True):
    # One sentence for `Run.reason`.
    reason: str
