"""`headrace login`, `logout` and `token`."""

import time
from typing import Any
from urllib.parse import quote

import click

from streams.api.auth.roles import ROLES
from streams.cli.errors import BadUse
from streams.cli.options.common import json_option, option
from streams.cli.options.names import checked_name
from streams.cli.options.remote import completing, remote_options, server_option
from streams.cli.printing import print_json, print_table
from streams.cli.remote import logins
from streams.cli.remote.server import Server
from streams.engine.records.base import MAIN_TENANT
from streams.terminal import harmless

POLL_SECONDS = 5  # The device flow's own default, and what it adds when it is told to slow down.


@click.command()
@server_option
def login(url: str) -> None:
    """Sign in at the server's provider, from any browser. Other commands then need no credentials."""
    server = Server(url, MAIN_TENANT, None, None)
    device = server.call("POST", f"{server.url}/session/device")
    address = device.get("verification_uri_complete") or device["verification_uri"]
    click.echo(harmless(f"Open {address} and confirm the code {device['user_code']}"), err=True)
    pause, deadline = device.get("interval", POLL_SECONDS), time.monotonic() + device["expires_in"]
    while time.monotonic() < deadline:
        time.sleep(pause)
        answer = server.call("POST", f"{server.url}/session/device/token", content=device["device_code"])
        if "token" in answer:
            logins.save(server.url, answer["token"])
            click.echo(harmless(f"Logged in as {answer['actor']}"))
            return
        pause += POLL_SECONDS * (answer["waiting"] == "slow_down")
    raise BadUse("The code has expired. Run `headrace login` again.")


@click.command()
@option(
    "--sessions-of",
    "user",
    metavar="NAME",
    help="As an admin, end this user's sessions, and revoke the tokens that they made.",
)
@remote_options
def logout(user: str | None, server: Server) -> None:
    """End the session that `login` began, on every replica."""
    if user is not None:
        ended = server.call("DELETE", f"/sessions/{quote(user, safe='')}")
        click.echo(f"Sessions of {user} that have been ended: {ended['count']}")
        for name in ended["revokedTokens"]:
            click.echo(f"Revoked {name}")
    elif secret := logins.saved(server.url):
        Server(server.url, MAIN_TENANT, None, secret).call("DELETE", f"{server.url}/session")
        logins.forget(server.url)
        click.echo("Logged out")
    else:
        click.echo(f"You are not logged in to {server.url}")


@click.group()
def token() -> None:
    """Make, list and revoke a tenant's tokens."""


@token.command()
@click.argument("name")
@option("--role", type=click.Choice(ROLES), required=True)
@option("--namespace", metavar="NS", show_default="the whole tenant", help="It includes its children.")
@option("--expires-in", metavar="DURATION", default="P90D", help="An ISO 8601 duration, or `never`.")
@json_option
@remote_options
def create(
    name: str, role: str, namespace: str | None, expires_in: str, as_json: bool, server: Server
) -> None:
    """Make a token, and print its secret, which is never shown again."""
    life = None if expires_in == "never" else expires_in
    body = {"name": checked_name(name), "role": role, "namespace": namespace, "expiresIn": life}
    made = server.call("POST", "/tokens", json=body)
    if as_json:
        print_json(made)
    else:
        click.echo(made["secret"])
        if "expires" in made:  # That may be sooner than was asked.
            click.echo(f"It expires at {made['expires']}", err=True)


@token.command("list")
@json_option
@remote_options
def list_tokens(as_json: bool, server: Server) -> None:
    """List the tokens, with those that have expired or are orphaned."""
    found = server.get("/tokens")
    if as_json:
        print_json(found)
    else:
        print_table(["TOKEN", "ROLE", "NAMESPACE", "EXPIRES", "MADE BY"], map(_row, found))


@token.command()
@click.argument(
    "name", shell_complete=completing(lambda server: [it["name"] for it in server.get("/tokens")])
)
@remote_options
def revoke(name: str, server: Server) -> None:
    """Revoke a token on every replica, which ends those that it made too."""
    server.call("DELETE", f"/tokens/{checked_name(name)}")
    click.echo(f"Revoked {name}")


def _row(found: dict[str, Any]) -> list[str]:
    role, namespace = found["grant"]["role"], found["grant"].get("namespace", "(all)")
    expires = found.get("expires", "never") + (f" ({found['lapse']})" if "lapse" in found else "")
    return [found["name"], role, namespace, expires, found["createdBy"]]
