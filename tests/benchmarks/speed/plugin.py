"""The task type of three steps, which the workers load as a plugin."""

from streams.tasks import Context, task


@task("bench.Step")
def step(context: Context, *, number: int) -> dict[str, int]:
    return {"number": number + 1}
