"""A stand-in for GitHub's issues API on loopback, with its documented errors and rate limits."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

TOKEN = "synthetic-stand-in-token"
REPOSITORY = "acme/shop"


class FakeClock:
    def __init__(self):
        self.time = 1_800_000_000.0

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += seconds


class StandIn:
    def __init__(self, clock):
        self.clock = clock
        self.issues = []
        self.requests = []
        self.violations = []
        """Requests that the documentation tells clients not to make."""
        self.scripted = {}
        """By method: answers for the next requests. None is the usual one; "drop" acts, then hangs up."""
        self.deleted = set()
        self.drops_labels = False
        self.has_issues = self.may_label = True
        self.limit = self.remaining = 5000
        self.reset = int(clock.now()) + 600
        self._blocked_until = self._last_write = 0
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.stand_in = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/api/v3"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def add(self, **fields):
        number = len(self.issues) + 1
        issue = {"number": number, "html_url": f"{self.url}/{number}", "state": "open", "body": None} | fields
        self.issues.append(issue)
        return issue

    def writes(self):
        return [method for method, _ in self.requests if method != "GET"]

    def answer(self, method, path, headers, content):
        now = self.clock.now()
        self.requests.append((method, path))
        if now < self._blocked_until:
            self.violations.append("a request while limited")
        if method != "GET":
            if now - self._last_write < 1:
                self.violations.append("writes under a second apart")
            self._last_write = now
        if now >= self.reset:
            self.remaining, self.reset = self.limit, int(now) + 600
        script = self.scripted.get(method)
        scripted = script.pop(0) if script else None
        if isinstance(scripted, tuple):
            status, extra, body = scripted
        elif headers.get("Authorization") != f"Bearer {TOKEN}":
            status, extra, body = 401, {}, {"message": "Bad credentials"}
        elif not self.remaining:
            status, extra, body = 403, {}, {"message": "API rate limit exceeded for user ID 1."}
        else:
            self.remaining -= 1
            status, extra, body = self._route(method, path, content)
        if not self.remaining:
            self._blocked_until = self.reset
        elif "secondary rate limit" in str(body):
            self._blocked_until = now + int(extra.get("retry-after", 60))
        limits = {"x-ratelimit-remaining": self.remaining, "x-ratelimit-reset": self.reset}
        return None if scripted == "drop" else (status, limits | extra, body)

    def _route(self, method, path, content):
        if "/acme/old-name/" in path:
            moved = path.replace("/acme/old-name/", f"/{REPOSITORY}/")
            return 301 if method == "GET" else 307, {"location": moved}, {"message": "Moved Permanently"}
        url = urlsplit(path)
        route = re.fullmatch(rf"/api/v3/repos/{REPOSITORY}/issues(?:/(\d+))?", url.path)
        if route is None:
            return 404, {}, {"message": "Not Found"}
        if method == "GET" and not route[1]:
            return self._page({name: values[0] for name, values in parse_qs(url.query).items()})
        if not self.has_issues:
            return 410, {}, {"message": "Issues are disabled for this repo"}
        for field, longest in (("title", 256), ("body", 65536)):
            if len(content.get(field, "")) > longest:
                return invalid(f"{field} is too long (maximum is {longest} characters)")
        if method == "POST":
            content |= {"labels": []} if self.drops_labels else {}
            if content.get("labels") and not self.may_label:
                return 403, {}, {"message": "You do not have permission to create labels on this repository."}
            return (201, {}, self.add(**content)) if content.get("title") else invalid("title is missing")
        if int(route[1]) in self.deleted:
            return 410, {}, {"message": "This issue was deleted"}
        issue = self.issues[int(route[1]) - 1]
        issue.update(content)
        return 200, {}, issue

    def _page(self, query):
        state, size, page = (
            query.get("state", "open"),
            int(query.get("per_page", 30)),
            int(query.get("page", 1)),
        )
        issues = [issue for issue in reversed(self.issues) if state in ("all", issue["state"])]
        following = f"{self.url}/repos/{REPOSITORY}/issues?state={state}&per_page={size}&page={page + 1}"
        link = {"link": f'<{following}>; rel="next"'} if page * size < len(issues) else {}
        return 200, link, issues[(page - 1) * size : page * size]


def invalid(reason):
    errors = [{"resource": "Issue", "code": "custom", "message": reason}]
    return 422, {}, {"message": "Validation Failed", "errors": errors}


def secondary_limit(status, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return status, headers, {"message": "You have exceeded a secondary rate limit."}


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        content = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        answer = self.server.stand_in.answer(self.command, self.path, self.headers, content)
        if answer is None:
            return
        status, headers, body = answer
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {
            **headers,
            "content-type": "application/json",
            "content-length": len(data),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PATCH = _serve

    def log_message(self, *_):
        pass
