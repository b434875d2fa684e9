import copy
import random
import re
from collections import Counter

from streams.pebble import TemplateError, references, render
from streams.pebble.filters import FILTERS
from streams.pebble.functions import FUNCTIONS
from streams.pebble.syntax.parser import parse
from tests.pebble.hosts import WorkerHost, pure_host
from tests.system.comparison.templates_generator import LEAVES, VARIABLES, Generator

# Loosest first, as the reference gives them.
LEVELS = [
    ["or"],
    ["and"],
    ["contains"],
    ["==", "!=", "<", ">="],
    ["+", "-"],
    ["*", "/", "%"],
    ["??", "???", "isIn"],
]


def random_tree(choices, depth):
    """A tree, its text with no more brackets than it needs, and the level of its operator."""
    if depth == 0 or choices.random() < 0.2:
        name = choices.choice("abc")
        return name, name, len(LEVELS)
    level = choices.randrange(len(LEVELS))
    symbol = choices.choice(LEVELS[level])
    left, left_text, left_level = random_tree(choices, depth - 1)
    right, right_text, right_level = random_tree(choices, depth - 1)
    left_text = f"({left_text})" if left_level < level else left_text
    right_text = f"({right_text})" if right_level <= level else right_text
    return (symbol, left, right), f"{left_text} {symbol} {right_text}", level


def shape(node):
    return (node.value, *map(shape, node.children)) if node.children else node.value


def test_the_parser_finds_the_tree_that_was_written():
    choices = random.Random(1)
    for _ in range(1000):
        tree, text, _ = random_tree(choices, 4)
        assert shape(parse("{{ " + text + " }}", "1.3").children[0]) == tree


def outcomes(templates):
    """Counts values and errors. Any other exception, or a changed variable, fails the test."""
    variables = copy.deepcopy(VARIABLES)
    tally = Counter()
    for template in templates:
        references(template, variables, pure_host())
        try:
            tally[type(render(template, variables, WorkerHost()))] += 1
        except TemplateError:
            tally[TemplateError] += 1
    assert variables == VARIABLES
    return tally


def damaged_templates(seed, count):
    generator, choices = Generator(seed), random.Random(seed)
    for _ in range(count):
        pieces = re.findall(r"(?s)\w+|.", generator.template())
        donor = [*re.findall(r"(?s)\w+|.", generator.template()), "\\", "\0", "\ud800", "²", "#{"]
        start = choices.randrange(len(pieces))
        pieces[start : start + choices.randrange(3)] = choices.choices(donor, k=choices.randrange(3))
        yield "".join(pieces)


def test_a_damaged_template_gives_text_or_a_template_error():
    tally = outcomes(damaged_templates(2, 4000))
    assert min(tally[str], tally[TemplateError]) > 500


def careless_calls(seed, count):
    choices = random.Random(seed)
    extremes = ["(0.0 / 0)", "(1.0 / 0)", "9223372036854775807", "('1e400' | number)", "'\ud800'", "_context"]
    kinds = [
        extremes,
        *(LEAVES[kind] for kind in LEAVES.keys() - {"field", "arithmetic", "comparison", "prose", "trim"}),
    ]
    kinds.sort()
    builtins = [*(("X | ", item) for item in FILTERS.values()), *(("", item) for item in FUNCTIONS.values())]
    builtins = [
        (start, item)
        for start, item in builtins
        if item.name not in ("http", "encrypt", "decrypt", "fileURI", "randomPort")
    ]
    for _ in range(count):
        start, builtin = choices.choice(builtins)
        subject, *arguments = (
            choices.choice(choices.choice(kinds))
            for _ in range(1 + choices.randint(0, len(builtin.parameters)))
        )
        yield "{{ " + f"{start.replace('X', subject)}{builtin.name}({', '.join(arguments)})" + " }}"


def test_any_arguments_give_text_or_a_template_error():
    tally = outcomes(careless_calls(3, 6000))
    assert min(tally[str], tally[TemplateError]) > 1000
