"""Lets an argument begin with a minus, as `-5` and `-PT1H` do, while a misspelt option is still refused."""

import re
from collections.abc import Mapping

import click


def with_arguments_last(context: click.Context, command: click.Command, words: list[str]) -> list[str]:
    """Moves the arguments behind a `--`, where click takes none of them for an option."""
    if isinstance(command, click.Group):
        below = command.get_command(context, words[0]) if words else None
        return [words[0], *with_arguments_last(context, below, words[1:])] if below else words
    value_counts = {
        name: 0 if each.is_flag or each.count else each.nargs
        for each in command.get_params(context)
        if isinstance(each, click.Option)
        for name in (*each.opts, *each.secondary_opts)
    }
    options: list[str] = []
    arguments, rest = [], list(words)
    while rest and (word := rest.pop(0)) != "--":
        if (count := _values_after(word, value_counts)) is None:
            arguments.append(word)
        elif count > len(rest):  # Click says that the option lacks its value.
            return [*options, word, *rest]
        else:
            options += [word, *rest[:count]]
            del rest[:count]
    return [*options, "--", *arguments, *rest]


def _values_after(word: str, value_counts: Mapping[str, int]) -> int | None:
    """Returns how many more words an option takes, or None if the word is not meant as an option."""
    if re.fullmatch(r"-[A-Za-z]|--[A-Za-z][\w-]*(=.*)?", word, re.DOTALL) or f"-{word}" in value_counts:
        return value_counts.get(word, 0)
    if not word.startswith("-") or word == "-":
        return None
    for end, letter in enumerate(word[1:], 2):  # Short options may be joined, as in `-fi a=b` and `-ia=b`.
        if f"-{letter}" not in value_counts:
            return None
        if count := value_counts[f"-{letter}"]:
            return count if end == len(word) else count - 1
    return 0
