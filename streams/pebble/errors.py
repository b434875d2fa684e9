"""The two ways in which a render stops short."""


class TemplateError(Exception):
    """The template cannot be parsed, or cannot be rendered with these variables."""


class Undefined(TemplateError):
    """A variable or attribute does not exist. `??`, `is defined` and `default` recover from this alone."""


class LimitExceeded(TemplateError):
    """The template passed one of the limits in `limits.py`."""


class NeedsWorker(Exception):
    """The render reached the outside world, or work without a bound, and must be redone on a worker."""
