"""What a review needs from GitHub or GitLab."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from auditor.review.hunks import Diff


@dataclass(frozen=True)
class Change:
    """A pull or merge request as it stands now."""

    name: str
    head: str
    diff: Diff
    open: bool
    # Followed by `/commit/path`, this is the address of a file.
    files_url: str


class Anchor(NamedTuple):
    path: str
    first: int
    last: int


class Draft(NamedTuple):
    key: str
    anchor: Anchor
    body: str


class Comment(NamedTuple):
    """One that our own account wrote."""

    id: int
    body: str
    inline: bool
    thread: str = ""


class Refused(Exception):
    """The host would not attach these drafts to their lines. Any others were posted."""

    def __init__(self, keys: list[str]) -> None:
        super().__init__("the host refused the comments' positions")
        self.keys = keys


class NoChange(Exception):
    """There is no open pull request to comment on."""


class Host(Protocol):
    def change(self) -> Change: ...

    def own_comments(self) -> list[Comment]: ...

    def suggestion_tag(self, anchor: Anchor) -> str | None:
        """The tag of a fenced block that replaces the anchor's lines, if one can."""

    def post_inline(self, change: Change, drafts: list[Draft]) -> None: ...

    def post_summary(self, body: str) -> None: ...

    def edit(self, comment: Comment, body: str) -> None: ...

    def set_resolved(self, comment: Comment, resolved: bool) -> str | None:
        """Why the thread could not be changed, if it could not."""
