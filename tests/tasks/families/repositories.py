"""A git repository that a test writes to, and servers on loopback that offer it over HTTP and SSH."""

import asyncio
import base64
import os
import subprocess
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from threading import Thread

import asyncssh

from tests.support.http_server import serving
from tests.support.programs import program

_NO_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def git(folder, *words):
    command = [program("git"), "-c", "user.name=Ada", "-c", "user.email=ada@example.org", *words]
    return subprocess.check_output(command, cwd=folder, env=os.environ | _NO_CONFIG, text=True).strip()


class Repository:
    def __init__(self, folder):
        self.folder, self.url = folder, folder.as_uri()
        folder.mkdir()
        git(folder, "init", "--quiet", "--initial-branch=main")

    def commit(self, files):
        """None deletes a file. Returns the commit's hash."""
        for name, content in files.items():
            (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            else:
                path.write_bytes(content.encode())
        git(self.folder, "add", "--all")
        git(self.folder, "commit", "--quiet", "--message=Change")
        return git(self.folder, "rev-parse", "HEAD")

    def link(self, targets):
        for name, target in targets.items():
            (self.folder / name).symlink_to(target)
        self.commit({})


@contextmanager
def over_http(repository, login):
    """Git's own CGI program, behind Basic authentication."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.headers["Authorization"] != f"Basic {base64.b64encode(login.encode()).decode()}":
                self.wfile.write(b'HTTP/1.0 401 Unauthorized\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
                return
            path, _, query = self.path.partition("?")
            env = {
                "GIT_PROJECT_ROOT": str(repository.folder),
                "GIT_HTTP_EXPORT_ALL": "1",
                "REMOTE_USER": "ada",
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "REQUEST_METHOD": self.command,
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            }
            answer = subprocess.check_output(["git", "http-backend"], input=body, env=os.environ | env)
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer)

        do_GET = do_POST

    with serving(Handler) as server:
        yield f"{server.url}/.git"


@contextmanager
def over_ssh(repository, client_key):
    """Gives the URL, and the server's line for `known_hosts`. Whatever it is asked, it offers the one."""
    host_key = asyncssh.generate_private_key("ssh-ed25519")

    async def pump(source, target):
        while chunk := await source.read(65536):
            target.write(chunk)
        target.write_eof()

    async def upload(session):
        child = await asyncio.create_subprocess_exec(
            "git", "upload-pack", repository.folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        await asyncio.gather(pump(session.stdin, child.stdin), pump(child.stdout, session.stdout))
        session.exit(await child.wait())

    async def listen():
        return await asyncssh.listen(
            "127.0.0.1",
            0,
            config=None,
            server_host_keys=[host_key],
            authorized_client_keys=asyncssh.import_authorized_keys(client_key.export_public_key().decode()),
            process_factory=upload,
            encoding=None,
        )

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        server, loop = runner.run(listen()), runner.get_loop()
        (thread := Thread(target=loop.run_forever)).start()
        try:
            port, key = server.get_port(), host_key.export_public_key().decode()
            yield f"ssh://git@127.0.0.1:{port}/repository", f"[127.0.0.1]:{port} {key}"
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            server.close()
            runner.run(server.wait_closed())
