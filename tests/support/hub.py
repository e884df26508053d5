"""A Hugging Face hub on loopback, which serves each folder under its root as `owner/FOLDER`."""

import hashlib
import secrets
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote


class Hub(HTTPServer):
    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.url = root, f"http://127.0.0.1:{self.server_port}"
        self.requests, self.served, self.gated = [], [], set()
        self.reachable, self.is_mirror, self.commit = True, False, secrets.token_hex(20)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        hub.requests.append(self.path)
        if not hub.reachable:
            return None
        model, _, rest = unquote(self.path).removeprefix("/owner/").partition("/resolve/")
        revision, _, name = rest.partition("/")
        if not (rest and (hub.root / model).is_dir()):
            return self._reply(401, {"X-Error-Code": "RepoNotFound"})
        if revision not in ("main", "v2", hub.commit):
            return self._reply(404, {"X-Error-Code": "RevisionNotFound"})
        if model in hub.gated:
            return self._reply(401, {"X-Error-Code": "GatedRepo"})
        if not (file := hub.root / model / name).is_file():
            return self._reply(404, {} if hub.is_mirror else {"X-Error-Code": "EntryNotFound"})
        content = file.read_bytes()
        self._reply(200, {"ETag": hashlib.sha1(content).hexdigest()}, len(content))
        if self.command == "GET":
            hub.served.append(name)
            self.wfile.write(content)
        return None

    do_GET = do_POST = do_HEAD  # noqa: N815

    def _reply(self, status, headers, length=0):
        self.send_response(status)
        for name, value in (
            headers | {"X-Repo-Commit": self.server.commit, "Content-Length": length}
        ).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
