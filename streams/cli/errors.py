"""How a command ends when it does not succeed."""

import click

UNSUCCESSFUL = 1  # an execution did not succeed, or a check found a difference


class BadUse(click.ClickException):
    """Bad input or use: a message, and no traceback."""

    exit_code = 2
