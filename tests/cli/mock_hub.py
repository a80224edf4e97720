"""A model hub on this machine's loopback address, which serves one folder and can be told to fail."""

import hashlib
import http.server
import threading
from pathlib import Path

COMMIT = "c0ffee" * 6 + "0123"


class MockHub(http.server.ThreadingHTTPServer):
    def __init__(self, name: str, folder: Path, token: str) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.name, self.folder, self.token = name, folder, token
        self.fault = ""  # "cut" stops the weights for good half way, and "corrupt" changes a byte of them.
        self.ranges: list[int] = []  # Where each download of the weights started.
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()


class Handler(http.server.BaseHTTPRequestHandler):
    server: MockHub

    def answer(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for key, value in {"Content-Length": "0", **headers}.items():
            self.send_header(key, value)
        self.end_headers()

    def do_GET(self) -> None:
        hub = self.server
        file = hub.folder / self.path.rsplit("/", 1)[-1]
        if self.headers.get("Authorization") != f"Bearer {hub.token}":
            return self.answer(401, {})
        if not self.path.startswith((f"/{hub.name}/resolve/main/", "/large/")) or not file.is_file():
            return self.answer(404, {})
        data = file.read_bytes()
        is_large = file.suffix == ".safetensors"
        if is_large and not self.path.startswith("/large/"):
            return self.answer(302, {"Location": f"/large/{file.name}", "X-Repo-Commit": COMMIT, "X-Linked-Etag": f'"{hashlib.sha256(data).hexdigest()}"', "X-Linked-Size": str(len(data))})
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        headers = {"Content-Length": str(len(data) - start)}
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        if not is_large:
            headers.update({"X-Repo-Commit": COMMIT, "ETag": 'W/"%s"' % hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()})
        self.answer(206 if start else 200, headers)
        if self.command == "HEAD":
            return
        if is_large:
            hub.ranges.append(start)
            data = {"cut": data[: len(data) // 2], "corrupt": data[:-1] + bytes([data[-1] ^ 1])}.get(hub.fault, data)
        self.wfile.write(data[start:])

    do_HEAD = do_GET

    def log_message(self, format: str, *args: object) -> None:
        pass
