"""Clones a repository with the git program. No credential reaches its arguments or the clone."""

import os
import re
import shlex
import shutil
import signal
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from streams.tasks.context import Context
from streams.tasks.errors import TaskError
from streams.tasks.reaper import signal_session

IGNORED = {
    "kestraUrl": "the task acts on its own installation",
    "auth": "the task acts on its own tenant",
    "connectTimeout": "use the task's `timeout`",
    "readTimeout": "use the task's `timeout`",
}

_INHERITED = r"(?i)PATH|HOME|TMPDIR|SSL_CERT_(FILE|DIR)|GIT_SSL_CA(INFO|PATH)|(HTTPS?|ALL|NO)_PROXY"
_GIVE_LOGIN = """!f() { printf 'username=%s\\npassword=%s\\n' "$LOGIN_NAME" "$LOGIN_PASSWORD"; }; f"""
_GIVE_PASSPHRASE = '#!/bin/sh\nprintf "%s\\n" "$PASSPHRASE"'
_STALLED_SECONDS = 60


@dataclass(kw_only=True)
class Repository:
    url: str
    username: str | None = None
    password: str | None = None
    private_key: str | None = None
    passphrase: str | None = None
    known_hosts: str | None = None
    trusted_ca_pem_path: str | None = None
    clone_submodules: bool = False

    def clone(self, context: Context, folder: Path, options: list[str], commit: str | None = None) -> None:
        """The folder may hold other files already, as a WorkingDirectory does."""
        env, fresh = self._environment(context), context.scratch_dir / f"clone-{os.urandom(4).hex()}"
        cloning = "clone", "--quiet", "--no-checkout", *options, "--", self.url.strip(), str(fresh)
        git(context, context.scratch_dir, *cloning, env=env)
        folder.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(folder / ".git", ignore_errors=True)
        shutil.move(fresh / ".git", folder / ".git")
        git(context, folder, "checkout", "--quiet", "--force", commit or "HEAD", "--", env=env)
        if self.clone_submodules:
            git(context, folder, "submodule", "--quiet", "update", "--init", "--recursive", env=env)

    def _environment(self, context: Context) -> dict[str, str]:
        config = {"http.lowSpeedLimit": "1", "http.lowSpeedTime": str(_STALLED_SECONDS)}
        env = self._ssh_environment(context)
        if self.trusted_ca_pem_path:
            env["GIT_SSL_CAINFO"] = self.trusted_ca_pem_path
        if self.password and self.url.strip().startswith(("http://", "https://")):
            name, password = (self.username or "git").strip(), self.password.strip("\r\n")
            if not (name + password).isprintable():
                raise TaskError("`username` and `password` must each be one line")
            # For this server alone, so that neither a redirect nor a submodule can draw it elsewhere.
            url = urlsplit(self.url.strip())
            config["credential.helper"] = ""
            config[f"credential.{url.scheme}://{url.netloc.rpartition('@')[2]}.helper"] = _GIVE_LOGIN
            env |= {"LOGIN_NAME": name, "LOGIN_PASSWORD": password}
        for number, (name, value) in enumerate(config.items()):
            env |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}
        return env | {"GIT_CONFIG_COUNT": str(len(config))}

    def _ssh_environment(self, context: Context) -> dict[str, str]:
        env, words = {}, ["ssh", f"-oStrictHostKeyChecking={'yes' if self.known_hosts else 'accept-new'}"]
        if self.known_hosts:
            hosts = _private_file(context, "known_hosts", self.known_hosts)
            words.append(f'-oUserKnownHostsFile="{hosts}"')
        if self.private_key:
            key = _private_file(context, "key", self.private_key)
            words += ["-oIdentitiesOnly=yes", "-oPreferredAuthentications=publickey", "-i", key]
            env["SSH_ASKPASS"] = _private_file(context, "askpass", _GIVE_PASSPHRASE)
            env |= {"SSH_ASKPASS_REQUIRE": "force", "PASSPHRASE": (self.passphrase or "").strip("\r\n")}
        return env | {"GIT_SSH_COMMAND": shlex.join(words)}


def git(context: Context, folder: Path, *words: str, env: dict[str, str] | None = None) -> str:
    """What the command prints."""
    from streams.tasks.children import end_child, start_child

    if shutil.which("git") is None:
        raise TaskError(
            "the git program is not installed on this worker; on Debian, run: apt-get install git"
        )
    if any("\0" in word for word in words):
        raise TaskError("a URL, a branch or a tag cannot hold a NUL character")
    inherited = {name: value for name, value in os.environ.items() if re.fullmatch(_INHERITED, name)}
    child = start_child(["git", *words], inherited | {"GIT_TERMINAL_PROMPT": "0"} | (env or {}), folder)
    try:
        with context.on_cancel(lambda: signal_session(child.pid, signal.SIGKILL)):
            printed, complaint = child.communicate()
    finally:
        end_child(child)
    context.check_cancelled()
    if child.returncode:
        reason = re.sub(r"://[^/\s]+@", "://", complaint.decode(errors="replace").strip()[-2000:])
        raise TaskError(f"git {words[0]} failed: {reason}")
    return os.fsdecode(printed)


def _private_file(context: Context, name: str, text: str) -> str:
    (path := context.scratch_dir / name).touch(mode=0o700)
    path.write_text(text.strip().replace("\r\n", "\n") + "\n")  # ssh takes a key in no other form
    return str(path)
