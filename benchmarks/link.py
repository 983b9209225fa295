"""Serves a lock's files on loopback, with one bandwidth limit for all connections."""

import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

from packaging.utils import canonicalize_name

from stackbuild.base.settings import variable_for
from stackbuild.net.mirrors import SOURCES

_PACKET = 1 << 16


class _Link:
    def __init__(self, bytes_per_second):
        self._seconds_per_byte = 1 / bytes_per_second
        self._free_at = 0.0
        self._guard = threading.Lock()

    def throttle(self, size):
        """Waits until `size` bytes may pass. A sender can catch up 0.1 s, as with a buffer."""
        with self._guard:
            now = time.monotonic()
            self._free_at = max(self._free_at, now - 0.1) + size * self._seconds_per_byte
            pause = self._free_at - now
        time.sleep(max(pause, 0))


@contextmanager
def slow_mirror(paths, bytes_per_second):
    """Yields the variables that make a build use the mirror. `paths` maps locked files to paths."""
    link = _Link(bytes_per_second)
    by_filename = {file.filename: path for file, path in paths.items()}
    wheels = {canonicalize_name(x.name): x.filename for x in paths if x.filename.endswith(".whl")}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = unquote(self.path.rstrip("/").rpartition("/")[2])
            self.send_response(200)
            if name in wheels:
                self.send_header("Content-Type", "text/html")
                self.end_headers()
                self.wfile.write(f'<a href="{quote(wheels[name])}">{wheels[name]}</a>'.encode())
                return
            self.send_header("Content-Length", by_filename[name].stat().st_size)
            self.end_headers()
            with by_filename[name].open("rb") as file:
                while packet := file.read(_PACKET):
                    link.throttle(len(packet))
                    self.wfile.write(packet)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        yield {variable_for(f"{source}-mirror"): address for source in SOURCES}
        server.shutdown()
