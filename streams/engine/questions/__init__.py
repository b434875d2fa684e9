"""Everything that the rules need rendered, as questions with JSON answers.

The executor tries a question itself. If a template reaches for the outside world, a worker is sent the
same question and runs the same function. An answer is ready to travel: whatever in it was made
from a secret is sealed, and whatever is too large is stored.
"""

from streams.engine.questions import (
    about_events,
    about_executions,
    about_loops,
    about_subflows,
    about_tasks,
    about_triggers,
)
from streams.engine.questions.asking import Question

QUESTIONS = {
    question.name: question
    for module in (about_events, about_executions, about_loops, about_subflows, about_tasks, about_triggers)
    for question in vars(module).values()
    if isinstance(question, Question)
}
