"""A registry with one image, from a folder that `podman push dir:` wrote.

With a second argument, it sends half of the image's layer and then nothing more.
"""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FOLDER = Path(sys.argv[1])
MANIFEST = (FOLDER / "manifest.json").read_bytes()
LAYER = json.loads(MANIFEST)["layers"][0]["digest"]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.rpartition("/")[2]
        blob = FOLDER / name.removeprefix("sha256:")
        body = MANIFEST if name == "latest" else blob.read_bytes() if blob.is_file() else b"{}"
        self.send_response(200 if name in ("", "latest") or blob.is_file() else 404)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Type", "application/vnd.oci.image.manifest.v1+json")
        self.end_headers()
        if name == LAYER and len(sys.argv) > 2:
            self.wfile.write(body[: len(body) // 2])
            threading.Event().wait()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 5000), Handler)
print("listening", flush=True)
server.serve_forever()
