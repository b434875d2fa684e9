"""Java's regular expressions."""


def java_pattern(source):
    import regex

    return regex.compile(source)


def full_match(pattern, text, host):
    return java_pattern(pattern).fullmatch(text, timeout=host.match_timeout()) is not None


def matches(context, text, pattern):
    return full_match(pattern, text, context.host)


def split(context, pattern, text, limit):
    return java_pattern(pattern).split(text)


def replace(context, text, pattern, replacement, first_only=False):
    return java_pattern(pattern).sub(replacement, text)
