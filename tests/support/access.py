"""Access files, and callers with tokens."""

import yaml

from tests.support.api import Caller

ADMIN = ("root", "secret")
BASIC = ":".join(ADMIN)


def write_access(file, grants=(), providers=()):
    """It replaces the file in one step, as a ConfigMap does."""
    new = file.with_suffix(".new")
    new.write_text(yaml.safe_dump({"providers": list(providers), "grants": list(grants)}))
    return new.replace(file)


def bearing(url, tenant, secret):
    return Caller(url, tenant, headers={"Authorization": f"Bearer {secret}"})


def make_token(admin, role, namespace=None, name=None, **more):
    body = {"name": name or f"{role}-{namespace}", "role": role, "namespace": namespace, **more}
    return admin.ok("POST /tokens", json=body)["secret"]
