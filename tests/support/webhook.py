"""A service that takes notices, on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Webhook:
    """`statuses` are given first, then 200. While `answering` is clear, a request hangs.

    A notice with more than `longest` characters gets 400.
    """

    def __init__(self):
        self.tries, self.taken, self.statuses = [], [], []
        self.longest = None
        self.answering = threading.Event()
        self.answering.set()
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                notice = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                hook.tries.append(notice)
                hook.answering.wait()
                status = hook.statuses.pop(0) if hook.statuses else 200
                text = "".join(notice.get(key, "") for key in ("title", "message", "text"))
                if hook.longest and len(text) > hook.longest:
                    status = 400
                if status == 200:
                    hook.taken.append(notice)
                self.send_response(status)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)

    def url(self, scheme="json", path="hook"):
        return f"{scheme}://127.0.0.1:{self._server.server_port}/{path}"

    @property
    def changes(self):
        return [notice["title"].partition(":")[0] for notice in self.taken]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()
