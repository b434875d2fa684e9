"""Works on a repository with the git program, in a script's sandbox.

No credential reaches its arguments or the clone. It has only the flow's, unless the worker's are lent.
"""

import math
import os
import re
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple
from urllib.parse import quote, unquote, urlsplit

import msgspec

from streams.tasks import Context, Refused, TaskError
from streams.tasks.confinement.sandbox import require_confinement, sandbox_of

IGNORED = {
    "kestraUrl": "the task calls no API",
    "auth": "the task acts on its own tenant",
    "connectTimeout": "use the task's `timeout`",
}
_OWN_URL = re.compile(r"https?://(localhost|127\.0\.0\.1)(:\d+)?(/.*)?|\{\{ *kestra\.url *\}\}")
IGNORED_WITH_FLOWS = IGNORED | {
    "kestraUrl": Refused(
        "the task acts only on its own installation", lambda url: bool(_OWN_URL.fullmatch(str(url)))
    )
}

_INHERITED = r"(?i)PATH|HOME|TMPDIR|SSL_CERT_(FILE|DIR)|GIT_SSL_CA(INFO|PATH)|(HTTPS?|ALL|NO)_PROXY"
_PROTOCOLS = ("http", "https", "ssh", "git")
_GIVE_PASSWORD = """!f() { printf 'password=%s\\n' "$LOGIN_PASSWORD"; }; f"""
_GIVE_PASSPHRASE = '#!/bin/sh\nprintf "%s\\n" "$PASSPHRASE"'
_LOGIN_REFUSED = "could not read (Username|Password)|Permission denied \\("


class _Remote(NamedTuple):
    url: str  # without a login, if it is HTTP
    username: str = ""
    password: str = ""

    @property
    def local_path(self) -> str | None:
        """The path, if the remote is local. `host:path` is SSH, unless a slash comes before the colon."""
        if self.url.startswith("file://"):
            return "/" + unquote(self.url.removeprefix("file://")).partition("/")[2]
        return None if ":" in self.url.partition("/")[0] else self.url


@dataclass(kw_only=True)
class Repository:
    url: str
    username: str | None = None
    password: str | None = None
    private_key: str | None = None
    passphrase: str | None = None
    known_hosts: str | None = None
    trusted_ca_pem_path: str | None = None
    no_proxy: bool = False
    read_timeout: Annotated[int, msgspec.Meta(ge=0, description="In milliseconds")] = 60_000
    clone_submodules: bool = False

    @property
    def public_url(self) -> str:
        return self._remote().url

    def clone(self, context: Context, name: str, *options: str, depth: int, commit: str = "") -> Path:
        """Gives a new folder with the commit, or else with what `name` is: a branch or any full ref."""
        folder, name = context.scratch_dir / "repository", name.strip().removeprefix("refs/heads/")
        is_branch, shallow = not name.startswith("refs/"), [f"--depth={depth}"] if depth else []
        branch = [f"--branch={name}"] if is_branch and name not in ("", "HEAD") else []
        words = "--no-local", *options, *branch, *shallow, "--", self.public_url, str(folder)
        self.git(context, "clone", "--quiet", *words)
        in_clone = partial(self.git, context, folder=folder)
        if not is_branch:
            in_clone("fetch", "--quiet", "--no-tags", *shallow, "origin", f"+{name}:{name}")
        if commit or not is_branch:
            in_clone("checkout", "--quiet", "--detach", commit or name, "--")
        if self.clone_submodules:
            in_clone("submodule", "--quiet", "update", "--init", "--recursive")
        return folder

    def tip(self, context: Context, ref: str) -> str | None:
        """The commit that a full ref names on the server, if it has that ref."""
        file = context.scratch_dir / "refs"
        self.git(context, "ls-remote", "--", self.public_url, ref, stdout=file)
        listed = (line.partition("\t") for line in file.read_text("utf-8", "replace").splitlines())
        return next((commit for commit, _, name in listed if name == ref), None)

    def page_of(self, commit: str, ref: str) -> str:
        """Where the usual hosts show a commit."""
        url = re.sub(r"^ssh://(?:[^/@]*@)?([^/:]+)(?::\d+)?/", r"git@\1:", self.public_url)
        url = re.sub(r"^git@ssh\.(dev\.azure\.com):v\d+/(.*)/", r"https://\1/\2/_git/", url)
        url = re.sub(r"^[\w.-]+@([^/:]+):", r"https://\1/", url).rstrip("/").removesuffix(".git")
        query = f"?refName={quote(ref, safe='')}" if "azure.com" in url else ""
        return f"{url}/commit{'s' * ('bitbucket.org' in url)}/{commit}{query}"

    def git(
        self,
        context: Context,
        verb: str,
        *words: str,
        folder: Path | None = None,
        stdout: Path | None = None,
        env: Mapping[str, str] | None = None,
    ) -> str:
        """Runs git with the login, and gives the last line that it prints."""
        from streams.tasks.confinement.process import run_tool

        remote = self._remote()
        if remote.local_path is not None:
            require_confinement(context)
            sandbox_of(context).check(context.working_dir / remote.local_path)
        env = {**self._environment(context, remote), **(env or {})}
        if shutil.which("git") is None:
            raise TaskError(
                "the git program is not installed on this worker; on Debian, run: apt-get install git"
            )
        if any("\0" in word for word in words):
            raise TaskError("a URL, a branch or a tag cannot hold a NUL character")
        command = ["git", *(["-C", str(folder)] if folder else []), verb, *words]
        try:
            return run_tool(context, f"git {verb} failed", command, env, sandbox_of(context), stdout=stdout)
        except TaskError as error:
            reason = re.sub(r"://[^/\s]+@", "://", str(error))
            if re.search(_LOGIN_REFUSED, reason) and not _may_borrow(context):
                reason += (
                    "\nGive a `password` or a `privateKey` that the server takes, "
                    f"or lend the worker's own identity with --lend-identity {context.identity.tenant}"
                )
            raise type(error)(reason) from None

    def _remote(self) -> _Remote:
        written = self.url.strip()
        if not written.lower().startswith(("http://", "https://")):
            if re.match(r"[\w+]+://[^/@]*:[^/]*@", written):
                raise TaskError("only an HTTP `url` can hold a password; for SSH, give `privateKey`")
            return _Remote(written)
        try:
            url = urlsplit(written)
            url.port  # noqa: B018 - It is no number if a password's own `/` has ended the host's part.
        except ValueError:
            raise TaskError("`url` is malformed; give a login in `username` and `password`") from None
        name, password = unquote(url.username or ""), unquote(url.password or "")
        if not password and self.password:
            name, password = (self.username or name).strip(), self.password.strip("\r\n")
        if not (name + password).isprintable():
            raise TaskError("`username` and `password` must each be one line")
        return _Remote(url._replace(netloc=url.netloc.rpartition("@")[2]).geturl(), name, password)

    def _environment(self, context: Context, remote: _Remote) -> dict[str, str]:
        env = {name: value for name, value in os.environ.items() if re.fullmatch(_INHERITED, name)}
        env |= {"GIT_TERMINAL_PROMPT": "0"} | self._ssh_environment(context)
        config = {"http.lowSpeedLimit": "1", "http.lowSpeedTime": str(math.ceil(self.read_timeout / 1000))}
        if not _may_borrow(context):
            env |= {"HOME": str(context.scratch_dir), "GIT_CONFIG_NOSYSTEM": "1"}
            # Any other protocol is a program of the worker's, which may log in as the worker.
            config |= {"protocol.allow": "never"} | {
                f"protocol.{each}.allow": "always" for each in _PROTOCOLS
            }
        config["protocol.file.allow"] = "never" if remote.local_path is None else "user"
        if self.no_proxy:
            env |= {"no_proxy": "*", "NO_PROXY": "*"}
        if self.trusted_ca_pem_path:
            sandbox_of(context).check(path := context.working_dir / self.trusted_ca_pem_path.strip())
            env["GIT_SSL_CAINFO"] = str(path)
        if remote.password:
            config["credential.helper"] = ""  # Otherwise a helper of the worker's would store it.
        if remote.username or remote.password:
            # The login is for this server alone, so neither a redirect nor a submodule can draw it away.
            url = urlsplit(remote.url)
            server = f"credential.{url.scheme}://{url.netloc}"
            config |= {f"{server}.username": remote.username or "git", f"{server}.helper": _GIVE_PASSWORD}
            env["LOGIN_PASSWORD"] = remote.password
        for number, (name, value) in enumerate(config.items()):
            env |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}
        return env | {"GIT_CONFIG_COUNT": str(len(config))}

    def _ssh_environment(self, context: Context) -> dict[str, str]:
        env, words = {}, ["ssh", f"-oStrictHostKeyChecking={'yes' if self.known_hosts else 'accept-new'}"]
        if self.known_hosts:
            hosts = _private_file(context, "known_hosts", self.known_hosts)
            words.append(f'-oUserKnownHostsFile="{hosts}"')
        if not _may_borrow(context):
            words += ["-F", os.devnull] + ([] if self.private_key else ["-oPreferredAuthentications=none"])
        if self.private_key:
            key = _private_file(context, "key", self.private_key)
            words += ["-oIdentitiesOnly=yes", "-oPreferredAuthentications=publickey", "-i", key]
            env["SSH_ASKPASS"] = _private_file(context, "askpass", _GIVE_PASSPHRASE)
            env |= {"SSH_ASKPASS_REQUIRE": "force", "PASSPHRASE": (self.passphrase or "").strip("\r\n")}
        return env | {"GIT_SSH_COMMAND": shlex.join(words)}


def _may_borrow(context: Context) -> bool:
    return context.identity.tenant in context.services.identity_borrowers


def _private_file(context: Context, name: str, text: str) -> str:
    (path := context.scratch_dir / name).touch(mode=0o700)
    path.write_text(text.strip().replace("\r\n", "\n") + "\n")  # ssh takes a key in no other form.
    return str(path)
