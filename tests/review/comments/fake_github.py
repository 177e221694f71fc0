"""A GitHub with one pull request, from a fork, that refuses what the real one is known to refuse."""

import json
import re

from tests.review.comments.fake_host import TOKEN, Answer, FakeHost

LONGEST_BODY = 65_536
STATUSES = {"A": "added", "D": "removed", "M": "modified", "R": "renamed"}


class FakeGitHub(FakeHost):
    account = "github-actions[bot]"
    prefix = ""
    post_inline = "POST .*/reviews"
    post_summary = "POST .*/issues/7/comments"
    edit = "PATCH "
    refusal = Answer(422, {"message": "Unprocessable Entity", "errors": ["Line could not be resolved"]})
    personal_token = False
    may_resolve = False
    knows_viewer = True
    denial = 403
    other_pulls = ()

    def environment(self, folder, head, *, merge=None, event=None):
        name = "workflow_run" if event else "pull_request"
        file = folder / f"{name}-{head}.json"
        file.write_text(json.dumps(event or {"pull_request": {"number": 7, "head": {"sha": head}}}))
        return {
            "GITHUB_API_URL": self.url + self.prefix,
            "GITHUB_SERVER_URL": self.url,
            "GITHUB_REPOSITORY": "lab/model",
            "GITHUB_TOKEN": TOKEN,
            "GITHUB_SHA": merge or "f" * 40,
            "GITHUB_EVENT_NAME": name,
            "GITHUB_EVENT_PATH": str(file),
            "GITHUB_STEP_SUMMARY": str(folder / "summary.md"),
        }

    def suggestion(self, comment):
        """The first and last line that the comment's suggestion replaces, and their new text."""
        block = re.search(r"^```suggestion\n(.*?)^```$", comment.body, re.MULTILINE | re.DOTALL)
        return block and (comment.first, comment.last, block[1])

    def routes(self):
        repository = f"{self.prefix}/repos/lab/model"
        return [
            (f"GET {self.prefix}/user", self._user),
            (f"POST {self.prefix.removesuffix('/v3')}/graphql", self._graphql),
            (f"GET {repository}/pulls", self._pulls),
            (f"GET {repository}/pulls/7", lambda request: Answer(200, self.pull())),
            (f"GET {repository}/pulls/7/files", self._list_files),
            (f"GET {repository}/(pulls|issues)/7/comments", self._list_comments),
            (f"POST {repository}/pulls/7/reviews", self._review),
            (f"POST {repository}/issues/7/comments", self._comment),
            (rf"PATCH {repository}/(pulls|issues)/comments/(\d+)", self._edit),
        ]

    def check_access(self, request):
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            raise Answer(401, {"message": "Bad credentials"})
        if self.read_only and request.method != "GET" and not request.path.endswith("graphql"):
            raise Answer(self.denial, {"message": "Resource not accessible"}, {"x-ratelimit-remaining": 990})

    def page_headers(self, link, number):
        return {"Link": f'<{link}>; rel="next"'}

    def pull(self):
        return {
            "number": 7,
            "state": "open" if self.open else "closed",
            "head": {"sha": self.head(), "label": "fork:change", "repo": {"full_name": "fork/model"}},
            "changed_files": len(self.files()),
        }

    def _user(self, request):
        if not self.personal_token:
            raise Answer(403, {"message": "Resource not accessible by integration"})
        return Answer(200, {"login": self.account})

    def _pulls(self, request):
        pulls = [pull for pull in (*self.other_pulls, self.pull()) if pull["state"] == request.query["state"]]
        return self.page(request, [pull for pull in pulls if pull["head"]["label"] == request.query["head"]], 30)

    def _list_files(self, request):
        files = []
        for file in self.files()[: self.most_files]:
            changes = sum(None in position for position in file.positions())
            files.append({"filename": file.new, "status": STATUSES[file.status], "changes": changes})
            if file.status == "R":
                files[-1]["previous_filename"] = file.old
            if file.patch and file.new not in self.withheld:
                files[-1]["patch"] = file.patch.removesuffix("\n")
        return self.page(request, files, 30)

    def _shown(self, comment):
        return {"id": comment.id, "node_id": f"C{comment.id}", "body": comment.body, "user": {"login": comment.author}}

    def _list_comments(self, request, kind):
        comments = [comment for comment in self.comments if bool(comment.path) == (kind == "pulls")]
        return self.page(request, list(map(self._shown, comments)), 30)

    def _checked(self, body):
        if not 0 < len(body) <= LONGEST_BODY:
            raise Answer(422, {"message": "Validation Failed", "errors": [{"field": "body"}]})
        return body

    def _review(self, request):
        review = request.body
        assert review["event"] == "COMMENT", "without an event the review stays a draft"
        self._checked(review["body"])
        if review["commit_id"] != self.head():
            raise self.refusal
        places = [self._place(comment) for comment in review["comments"]]
        for comment, place in zip(review["comments"], places, strict=True):
            self.add(comment["body"], *place)
        return Answer(200, {"id": next(self.ids), "body": review["body"], "user": {"login": self.account}})

    def _place(self, comment):
        assert comment.keys() <= {"path", "body", "line", "side", "start_line", "start_side"}
        self._checked(comment["body"])
        files = [file for file in self.files() if file.new == comment["path"] and file.new not in self.withheld]
        hunks = {new: hunk for file in files for (_, new), hunk in file.positions().items() if new}
        last = comment.get("line")
        first = comment.get("start_line", last)
        if comment.get("side") != "RIGHT" or last not in hunks or hunks.get(first) != hunks[last]:
            raise self.refusal
        if "start_line" in comment and (first >= last or comment.get("start_side") != "RIGHT"):
            raise self.refusal
        return comment["path"], first, last

    def _comment(self, request):
        return Answer(201, self._shown(self.add(self._checked(request.body["body"]))))

    def _edit(self, request, kind, number):
        comment = self.find(number)
        assert comment.author == self.account
        assert bool(comment.path) == (kind == "pulls")
        comment.body = self._checked(request.body["body"])
        return Answer(200, self._shown(comment))

    def _graphql(self, request):
        query, variables = request.body["query"], request.body["variables"]
        forbidden = Answer(200, {"data": None, "errors": [{"type": "FORBIDDEN", "message": "Resource not accessible"}]})
        if "viewer" in query:
            return Answer(200, {"data": {"viewer": {"login": self.account}}}) if self.knows_viewer else forbidden
        if query.startswith("mutation"):
            if not self.may_resolve:
                return forbidden
            self.find(variables["id"].removeprefix("T")).resolved = "unresolve" not in query
            return Answer(200, {"data": {}})
        threads = [comment for comment in self.comments if comment.path]
        start = int(variables["after"] or 0)
        end = start + self.largest_page
        page = {
            "nodes": [
                {"id": f"T{one.id}", "comments": {"nodes": [{"id": f"C{one.id}"}]}} for one in threads[start:end]
            ],
            "pageInfo": {"hasNextPage": end < len(threads), "endCursor": str(end)},
        }
        return Answer(200, {"data": {"repository": {"pullRequest": {"reviewThreads": page}}}})


class FakeEnterprise(FakeGitHub):
    account = "audit-app[bot]"
    prefix = "/api/v3"
