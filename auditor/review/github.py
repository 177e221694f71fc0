"""Pull requests on GitHub and GitHub Enterprise."""

from functools import cached_property
from typing import Any

from msgspec import Struct

from auditor.model.errors import UsageError
from auditor.report.inert import inert_line
from auditor.report.wording import count
from auditor.review.ci import Target
from auditor.review.hosts import Anchor, Change, Comment, Draft, NoChange, Refused
from auditor.review.hunks import Diff, FileDiff
from auditor.review.transport import HostError, Transport

# GitHub asks for a second between writes.
WRITE_INTERVAL = 1.0
ACTIONS_ACCOUNT = "github-actions[bot]"

THREADS = """query($owner: String!, $name: String!, $number: Int!, $after: String) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) { reviewThreads(first: 100, after: $after) {
    nodes { id comments(first: 1) { nodes { id } } }
    pageInfo { hasNextPage endCursor }
  } } }
}"""


class _User(Struct):
    login: str


class _Repository(Struct):
    full_name: str


class _Head(Struct):
    sha: str
    repo: _Repository | None = None


class _Pull(Struct):
    number: int
    state: str
    head: _Head
    changed_files: int = 0


class _File(Struct):
    filename: str
    status: str
    changes: int
    previous_filename: str | None = None
    patch: str | None = None


class _Comment(Struct):
    id: int
    node_id: str = ""
    body: str = ""
    user: _User | None = None
    in_reply_to_id: int | None = None


class _Problem(Struct):
    message: str


class _Answer(Struct):
    data: dict[str, Any] | None = None
    errors: list[_Problem] = []


def headers(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"}


class GitHub:
    def __init__(self, target: Target, transport: Transport, *, resolve: bool) -> None:
        self._target = target
        self._http = transport
        self._resolve = resolve
        self._repository = f"repos/{target.project}"

    def change(self) -> Change:
        pull = f"{self._repository}/pulls/{self._number}"
        files = self._http.get_all(f"{pull}/files", list[_File])
        # Read last, so that a push during the listing shows as a moved head.
        state = self._http.get(pull, _Pull)
        diff = Diff({file.filename: _file_diff(file) for file in files}, state.changed_files > len(files))
        name = f"pull request #{self._number}"
        return Change(name, state.head.sha, diff, state.state == "open", f"{self._target.project_url}/blob")

    def own_comments(self) -> list[Comment]:
        return [
            Comment(comment.id, comment.body, kind == "pulls", comment.node_id)
            for kind in ("pulls", "issues")
            for comment in self._http.get_all(f"{self._repository}/{kind}/{self._number}/comments", list[_Comment])
            if self._is_own(comment) and comment.in_reply_to_id is None
        ]

    def suggestion_tag(self, anchor: Anchor) -> str | None:
        return "suggestion"

    def post_inline(self, change: Change, drafts: list[Draft]) -> None:
        review = {
            "commit_id": change.head,
            "event": "COMMENT",
            "body": f"training-auditor has {count(len(drafts), 'new finding')}.",
            "comments": [{"body": draft.body, **_position(draft.anchor)} for draft in drafts],
        }
        try:
            self._create(f"pulls/{self._number}/reviews", review)
        except HostError as error:
            if error.status != 422:
                raise
            # The answer does not say which comment is at fault.
            raise Refused([draft.key for draft in drafts]) from error

    def post_summary(self, body: str) -> None:
        self._create(f"issues/{self._number}/comments", {"body": body})

    def edit(self, comment: Comment, body: str) -> None:
        kind = "pulls" if comment.inline else "issues"
        self._http.write("PATCH", f"{self._repository}/{kind}/comments/{comment.id}", {"body": body}, _Comment)

    def set_resolved(self, comment: Comment, resolved: bool) -> str | None:
        if not self._resolve:
            return None
        field = "resolveReviewThread" if resolved else "unresolveReviewThread"
        mutation = f"mutation($id: ID!) {{ {field}(input: {{threadId: $id}}) {{ thread {{ id }} }} }}"
        try:
            self._graphql(mutation, id=self._thread_of(comment))
        except HostError as error:
            return f"{error} (resolving needs `contents: write`)"
        return None

    @cached_property
    def _number(self) -> int:
        if self._target.number is not None:
            return self._target.number
        assert self._target.branch
        repository, branch = self._target.branch
        head = f"{repository.partition('/')[0]}:{branch}"
        listed = self._http.get_all(f"{self._repository}/pulls", list[_Pull], state="open", head=head)
        pulls = [pull for pull in listed if pull.head.repo and pull.head.repo.full_name == repository]
        numbers = [pull.number for pull in pulls if pull.head.sha == self._target.started_at]
        if not numbers:
            raise NoChange(f"no open pull request from {inert_line(head)} is still at the audited commit")
        if len(numbers) > 1:
            raise UsageError(f"several open pull requests have this head, {sorted(numbers)}: choose one with --number")
        return numbers[0]

    @cached_property
    def _account(self) -> str:
        if self._target.account:
            return self._target.account
        try:
            return self._http.get("user", _User).login
        except HostError as error:
            if error.status != 403:
                raise
        # An app's token, which is what a workflow gets, is no user.
        try:
            return str(self._graphql("query { viewer { login } }")["viewer"]["login"])
        except (HostError, KeyError, TypeError):
            return ACTIONS_ACCOUNT

    def _is_own(self, comment: _Comment) -> bool:
        return comment.user is not None and comment.user.login.lower() == self._account.lower()

    def _create(self, path: str, body: object) -> None:
        created = self._http.write("POST", f"{self._repository}/{path}", body, _Comment)
        if created.user and not self._is_own(created):
            raise UsageError(
                f"the token writes as {created.user.login}, not as {self._account}, so the next run would repeat "
                f"its comments: set AUDIT_REVIEW_ACCOUNT={created.user.login}"
            )

    def _thread_of(self, comment: Comment) -> str:
        owner, name = self._target.project.split("/")
        after = None
        try:
            while True:
                data = self._graphql(THREADS, owner=owner, name=name, number=self._number, after=after)
                threads = data["repository"]["pullRequest"]["reviewThreads"]
                for thread in threads["nodes"]:
                    if {"id": comment.thread} in thread["comments"]["nodes"]:
                        return str(thread["id"])
                if not threads["pageInfo"]["hasNextPage"] or threads["pageInfo"]["endCursor"] == after:
                    raise HostError("GitHub lists no thread for the comment")
                after = threads["pageInfo"]["endCursor"]
        except (KeyError, TypeError):
            raise HostError("GitHub gave an unexpected list of threads") from None

    def _graphql(self, query: str, **variables: object) -> dict[str, Any]:
        # Enterprise Server has REST under /api/v3, and GraphQL at /api/graphql.
        path = "../graphql" if self._target.api_url.rstrip("/").endswith("/api/v3") else "graphql"
        answer = self._http.query(path, {"query": query, "variables": variables}, _Answer)
        if answer.errors or answer.data is None:
            raise HostError(inert_line("; ".join(error.message for error in answer.errors)) or "GraphQL gave no data")
        return answer.data


def _file_diff(file: _File) -> FileDiff:
    only_moved = file.status == "renamed" and not file.changes
    return FileDiff.parse(file.filename, file.previous_filename or file.filename, "" if only_moved else file.patch)


def _position(anchor: Anchor) -> dict[str, object]:
    start = {"start_line": anchor.first, "start_side": "RIGHT"} if anchor.first < anchor.last else {}
    return {"path": anchor.path, "line": anchor.last, "side": "RIGHT", **start}
