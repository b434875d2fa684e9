"""npm's `oidc-provider`, a certified OpenID provider, on loopback. It is fetched on first use."""

import fcntl
import json
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from tests.support.programs import CACHE, program
from tests.support.servers import serving

VERSION = "8.8.1"
CLIENT_SECRET = "the client/s secret"
AUDIENCE = "https://headrace.example.com"
GROUPS = {"ann": ["finance"], "bob": ["finance"]}


def _library():
    folder = CACHE / f"oidc-provider-{VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "package-lock.json").exists():
            install = ["install", "--silent", "--ignore-scripts", "--prefix", folder]
            subprocess.run([program("npm"), *install, f"oidc-provider@{VERSION}"], check=True)
    return folder / "node_modules/oidc-provider/lib/index.js"


@contextmanager
def provider(port, key, servers=()):
    """Gives its row for an access file. It is another site than a server on 127.0.0.1."""
    settings = {"port": port, "keys": [key.as_dict(private=True)], "secret": CLIENT_SECRET, "groups": GROUPS}
    settings["redirects"] = [f"{url}/session/callback" for url in servers or ["http://127.0.0.1"]]
    with TemporaryDirectory() as folder:
        script = shutil.copy(Path(__file__).with_suffix(".js"), Path(folder, "provider.mjs"))
        with serving([program("node"), script, _library(), json.dumps(settings)], folder, port):
            yield {"issuer": f"http://localhost:{port}"}


def for_people(row):
    return row | {"clientId": "headrace", "scopes": ["email", "groups"], "userClaim": "email"}


def client_token(row, audience=AUDIENCE):
    form = {
        "grant_type": "client_credentials",
        "resource": audience,
        "client_id": "ci",
        "client_secret": CLIENT_SECRET,
    }
    return httpx.post(f"{row['issuer']}/token", data=form, trust_env=False, verify=False).json()[
        "access_token"
    ]


def browser():
    return httpx.Client(trust_env=False, verify=False, follow_redirects=True)


def fill_in(client, page, name):
    """Sends each of the provider's forms, as a person would, and returns the page after the last."""
    while form := re.search(r'<form[^>]*action="([^"]+)"', page.text):
        fields = dict(re.findall(r'<input[^>]*name="(\w+)"[^>]*value="([^"]*)"', page.text))
        page = client.post(page.url.join(form[1]), data=fields | {"login": name, "password": "any"})
    return page
