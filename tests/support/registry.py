"""A stand-in for a schema registry on loopback, with the routes that Confluent's serializers and episoded use."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit
from uuid import UUID

USER, PASSWORD = "reader", "s3cret"
_LOGIN = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


class Registry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas, self.down = [], False
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def register(self, subject, schema):
        own = [each for each in self.schemas if each["subject"] == subject]
        if known := next((each for each in own if each["schema"] == schema["schema"]), None):
            return known
        number = len(self.schemas) + 1
        names = {"id": number, "guid": str(UUID(int=number)), "subject": subject, "version": len(own) + 1}
        self.schemas.append(schema | names)
        return self.schemas[-1]

    def answer(self, path, posted):
        match [unquote(part) for part in path.strip("/").split("/")]:
            case ["subjects", subject, *_] if posted:
                return self.register(subject, posted)
            case ["schemas", "types"]:
                return ["AVRO", "PROTOBUF", "JSON"]
            case ["schemas", "ids" | "guids" as kind, name]:
                return next((each for each in self.schemas if str(each[kind[:-1]]) == name), None)
            case ["subjects", subject, "versions", version]:
                wanted = (subject, int(version))
                return next(
                    (each for each in self.schemas if (each["subject"], each["version"]) == wanted), None
                )
        return None


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        posted = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
        refusal = 503 if self.server.down else 401 if self.headers.get("authorization") != _LOGIN else None
        found = None if refusal else self.server.answer(urlsplit(self.path).path, posted)
        status = refusal or (200 if found else 404)
        body = json.dumps(found or {"error_code": status, "message": "no"}).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass
