"""An OAuth token endpoint on loopback, which gives signed tokens by the client credentials grant."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa


def _encoded(raw):
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


class SigningKey:
    def __init__(self):
        self._key = rsa.generate_private_key(65537, 2048)

    def public_key_set(self):
        modulus = self._key.public_key().public_numbers().n.to_bytes(256)
        return json.dumps({"keys": [{"kty": "RSA", "kid": "1", "e": "AQAB", "n": _encoded(modulus)}]})

    def sign(self, claims):
        parts = {"alg": "RS256", "kid": "1"}, claims
        signed = ".".join(_encoded(json.dumps(each).encode()) for each in parts)
        return f"{signed}.{_encoded(self._key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))}"


class TokenEndpoint:
    """The scope becomes the token's audience. While `is_down`, it answers 503."""

    client, secret = "flight recorder", "hunter2+:/"

    def __init__(self, key, lifetime=3600):
        self.key, self.lifetime, self.is_down = key, lifetime, False
        self.given = 0
        endpoint = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
                status, answer = endpoint.answer(self.headers["Authorization"], form)
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/token"

    def answer(self, authorization, form):
        login = base64.b64decode(authorization.removeprefix("Basic ")).decode().split(":")
        if self.is_down:
            return 503, {}
        if list(map(unquote_plus, login)) != [self.client, self.secret]:
            return 401, {"error": "invalid_client"}
        if form["grant_type"] != "client_credentials":
            return 400, {"error": "unsupported_grant_type"}
        self.given += 1
        now = int(time.time())
        claims = {"sub": self.client, "aud": form.get("scope"), "iat": now, "exp": now + 1 + self.lifetime}
        token = self.key.sign(claims)
        return 200, {"access_token": token, "token_type": "Bearer", "expires_in": self.lifetime}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
