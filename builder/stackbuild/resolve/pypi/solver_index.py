"""The package index that uv sees. It is served on loopback, and offers one file for each version.

Left to itself, uv would choose among indexes by its own rules, and would run the build code of
sdists on this machine to learn their dependencies. Here `Indexes` chooses, and an sdist appears
as a wheel: one with no dependencies, until it has been built elsewhere and is described.
"""

import json
import secrets
import threading
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from functools import cache
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from urllib.parse import quote, unquote

from packaging.version import Version

from stackbuild.base.errors import StackbuildError
from stackbuild.base.settings_file import named
from stackbuild.net.mirrors import VARIABLES
from stackbuild.resolve.pypi.index_files import IndexFiles
from stackbuild.resolve.pypi.indexes import Indexes, IndexFile
from stackbuild.resolve.pypi.problem import EVERY_PROJECT, Problem
from stackbuild.resolve.pypi.target import wheel_rank

_JSON_PAGE = "application/vnd.pypi.simple.v1+json"


class SolverIndex:
    def __init__(self, indexes: Indexes, files: IndexFiles, network: Executor) -> None:
        """`network` has the threads that read the real indexes, which keep their connections."""
        self.built: dict[str, bytes] = {}
        """The metadata of the wheels built from sdists, by the sdist's file name."""
        self.indexes = indexes
        self.files = files
        self._network = network
        self._installable = cache(self._installable_files)

    def offered(self, project: str, problem: Problem) -> dict[Version, IndexFile]:
        """Returns the best file of each version that `problem` allows."""
        files = self._installable(project, problem.python)
        if last_day := problem.later.get(project, problem.as_of) if problem.as_of else None:
            if files and not any(file.is_private or file.listed.uploaded for file in files):
                raise _no_upload_dates(problem)
            files = [
                file
                for file in files
                if file.is_private or (file.listed.uploaded and file.listed.uploaded <= last_day)
            ]
        if {project, EVERY_PROJECT}.intersection(problem.wheels_only):
            files = [file for file in files if file.listed.is_wheel]
        if (hashes := problem.hashes.get(project)) is not None:
            files = [file for file in files if file.listed.sha256 in (None, *hashes)]
        return {file.listed.version: file for file in files}

    @contextmanager
    def serving(self, problem: Problem) -> Iterator[tuple[str, list[BaseException]]]:
        """Yields the index's address, and a list that gathers the errors behind its refusals."""
        secret, failures = secrets.token_hex(16), list[BaseException]()
        offered = cache(lambda project: self.offered(project, problem))

        submit = self._network.submit

        def answer(path: str) -> bytes | None:
            match unquote(path).strip("/").split("/"):
                case [given, project] if given == secret and self.indexes.files_of(project):
                    return _page(project, offered(project))
                case [given, project, version, name] if given == secret:
                    if name.endswith(".metadata"):
                        return self._metadata(offered(project)[Version(version)])
            return None

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self) -> None:
                try:
                    body = submit(answer, self.path).result()
                    status = HTTPStatus.NOT_FOUND if body is None else HTTPStatus.OK
                except Exception as error:  # The thread that runs uv raises it.
                    failures.append(error)
                    body, status = None, HTTPStatus.INTERNAL_SERVER_ERROR
                self.send_response_only(status)
                self.send_header("Content-Type", _JSON_PAGE)
                self.send_header("Cache-Control", "no-store")
                self.send_header("Content-Length", str(len(body or b"")))
                self.end_headers()
                self.wfile.write(body or b"")

            def handle(self) -> None:
                with suppress(ConnectionError):  # uv hangs up on what it no longer needs.
                    super().handle()

        with _Server(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_address[1]}/{secret}", failures
            finally:
                server.shutdown()

    def _installable_files(self, project: str, python: str) -> list[IndexFile]:
        """Returns the sdists and the wheels that fit, with a version's best file last."""
        ranked = []
        for file in self.indexes.files_of(project):
            listed = file.listed
            rank = wheel_rank(listed.filename, python) if listed.is_wheel else (-1, ())
            if rank:
                is_tarball = listed.filename.endswith(".tar.gz")
                ranked.append(((not listed.is_yanked, rank, is_tarball), file))
        return [file for _, file in sorted(ranked, key=lambda pair: pair[0])]

    def _metadata(self, file: IndexFile) -> bytes:
        listed = file.listed
        if listed.is_wheel:
            return self.files.metadata(file)
        unknown = f"Metadata-Version: 2.1\nName: {listed.project}\nVersion: {listed.version}\n"
        return self.built.get(listed.filename, unknown.encode())


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64


def _page(project: str, offered: dict[Version, IndexFile]) -> bytes:
    entries: list[dict[str, object]] = []
    for version, file in offered.items():
        # Whether the real file fits the platform has been decided already.
        name = f"{project.replace('-', '_')}-{version}-py3-none-any.whl"
        entries.append(
            {
                "filename": name,
                "url": quote(f"./{version}/{name}"),
                "hashes": {},
                "requires-python": file.listed.requires_python,
                "yanked": file.listed.is_yanked,
                "core-metadata": True,
            }
        )
    return json.dumps({"meta": {"api-version": "1.0"}, "name": project, "files": entries}).encode()


def _no_upload_dates(problem: Problem) -> StackbuildError:
    return StackbuildError(
        "no-upload-dates",
        "The Python package mirror gives no upload dates, so dependencies cannot be held to the"
        f" framework's period, which ends on {problem.as_of}.",
        f"List a mirror that has them after it in {named(VARIABLES['pypi'])}, or set `as-of:` to"
        " today to take the newest versions. Existing locks still build.",
    )
