"""What the local GitHub and GitLab servers share: a git history, HTTP on loopback, a clock and injected faults."""

import itertools
import json
import re
import subprocess
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

TOKEN = "s3cret-token-0123456789"


class Repository:
    def __init__(self, folder, environment):
        self.folder, self.environment = folder, environment
        folder.mkdir(parents=True)
        self.git("init", "-q", "--template=", "-b", "main")

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        command = ["git", *identity, "-c", "maintenance.auto=false", *arguments]
        done = subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, check=True)
        return done.stdout.decode()

    def commit(self, files):
        for name, text in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if text is None:
                path.unlink()
            else:
                path.write_bytes(text.encode())
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "Change")
        return self.sha("HEAD")

    def open_change(self, before, after):
        self.commit(before)
        self.git("checkout", "-q", "-b", "change")
        return self.commit(after)

    def sha(self, name):
        """Of a branch, or of HEAD. Read from its file, as the servers ask on every request."""
        text = (self.folder / ".git" / (name if name == "HEAD" else f"refs/heads/{name}")).read_text().strip()
        return self.sha(text.rpartition("/")[2]) if text.startswith("ref:") else text

    def changed_files(self):
        fields = iter(self.git("diff", "-M", "-z", "--name-status", "main...change").split("\0")[:-1])
        files = []
        for status in fields:
            old = next(fields)
            new = next(fields) if status.startswith("R") else old
            text = self.git("--literal-pathspecs", "diff", "-M", "main...change", "--", old, new)
            start = text.find("\n@@ ")
            files.append(ChangedFile(status[0], old, new, text[start + 1 :] if start >= 0 else ""))
        return files


@dataclass
class ChangedFile:
    status: str
    old: str
    new: str
    patch: str

    def positions(self):
        """Maps each (old line, new line) of the diff to its hunk. Independent of the parser under test."""
        positions, hunk = {}, 0
        for line in self.patch.split("\n"):
            if header := re.match(r"@@ -(\d+)\S* \+(\d+)", line):
                old, new, hunk = int(header[1]), int(header[2]), hunk + 1
            elif line[:1] in (" ", "+", "-"):
                in_old, in_new = line[0] != "+", line[0] != "-"
                positions[old if in_old else None, new if in_new else None] = hunk
                old, new = old + in_old, new + in_new
        return positions


@dataclass
class Stored:
    id: int
    author: str
    body: str
    path: str | None = None
    first: int | None = None
    last: int | None = None
    resolved: bool = False


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: object
    body: object


@dataclass
class Answer(Exception):
    status: int
    body: object = None
    headers: dict = field(default_factory=dict)


class Hang:
    """No answer until the client has given up."""


class FakeHost:
    """Subclasses give `prefix`, `account`, `routes`, `check_access`, `page_headers` and `environment`."""

    def __init__(self, repository):
        self.repository = repository
        self.comments, self.requests, self.accepted_writes, self.crashes = [], [], [], []
        self.ids = itertools.count(100)
        self.open = True
        self.read_only = False
        self.withheld = set()
        self.most_files = 3000
        self.largest_page = 100
        self.slept = 0.0
        self._faults, self._limit, self._files = [], None, {}
        self._closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.host = self
        self.url = self.link_url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()

    def close(self):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def sleep(self, seconds):
        """Given to the client in place of `time.sleep`: it moves the server's clock."""
        self.slept += seconds

    def now(self):
        return time.time() + self.slept

    def head(self):
        return self.repository.sha("change")

    def files(self):
        if (commits := (self.repository.sha("main"), self.head())) not in self._files:
            self._files[commits] = self.repository.changed_files()
        return self._files[commits]

    def inline(self):
        return [comment for comment in self.comments if comment.path and comment.author == self.account]

    def summaries(self):
        return [comment for comment in self.comments if not comment.path and comment.author == self.account]

    def add(self, body, *place, author=None):
        self.comments.append(Stored(next(self.ids), author or self.account, body, *place))
        return self.comments[-1]

    def find(self, number):
        for comment in self.comments:
            if comment.id == int(number):
                return comment
        raise Answer(404, {"message": "Not Found"})

    def inject(self, pattern, fault, *, times=1, skip=0, carried_out=False):
        """`fault` is an answer, or a function that may return one. `pattern` is searched in "METHOD path"."""
        self._faults.append((pattern, itertools.chain([None] * skip, itertools.repeat(fault, times)), carried_out))

    def rate_limit(self, pattern, seconds, answer):
        """From the first matching request, every request is refused until the clock has moved on by `seconds`."""

        def start():
            self._limit = (until := self.now() + seconds, answer(until))
            return self._limit[1]

        self.inject(pattern, start)

    def page(self, request, items, default):
        size = min(int(request.query.get("per_page", default)), self.largest_page)
        number = int(request.query.get("page", 1))
        headers = {}
        if number * size < len(items):
            link = f"{self.link_url}{request.path}?{urlencode(request.query | {'page': number + 1})}"
            headers = self.page_headers(link, number + 1)
        return Answer(200, items[(number - 1) * size : number * size], headers)

    def answer(self, request):
        self.requests.append(request)
        if self._limit and self.now() < self._limit[0]:
            self.crashes.append("the client came back before the rate limit had ended")
            return self._limit[1]
        for pattern, faults, carried_out in self._faults:
            if re.search(pattern, f"{request.method} {request.path}") and (fault := next(faults, None)):
                if carried_out:
                    assert self._route(request).status < 300
                if fault is Hang:
                    self._closing.wait(30)
                    return None
                if answer := fault() if callable(fault) else fault:
                    return answer
        return self._route(request)

    def _route(self, request):
        try:
            self.check_access(request)
            for pattern, handler in self.routes():
                method, path = pattern.split()
                if method == request.method and (match := re.fullmatch(path, request.path)):
                    answer = handler(request, *match.groups())
                    if method != "GET" and not request.path.endswith("graphql"):
                        self.accepted_writes.append(request)
                    return answer
        except Answer as refusal:
            return refusal
        return Answer(404, {"message": "Not Found"})


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        host, url = self.server.host, urlsplit(self.path)
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), self.headers, data and json.loads(data))
        try:
            answer = host.answer(request)
        except Exception as error:
            host.crashes.append(repr(error))
            raise
        if answer is None:
            return
        body = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
        self.send_response_only(answer.status)
        headers = {"Date": self.date_time_string(host.now()), "Content-Length": len(body), **answer.headers}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = serve
