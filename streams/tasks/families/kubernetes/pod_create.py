"""`io.kestra.plugin.kubernetes.core.PodCreate`: runs a pod that the flow describes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated, Any

from streams.tasks import Context, Inline, TaskError, Unrendered, task
from streams.tasks.families.kubernetes.kubectl import Target
from streams.tasks.families.kubernetes.manifest import Folder, Plan, maps_in
from streams.tasks.families.kubernetes.status import Status, failure_of
from streams.tasks.files import local
from streams.tasks.pod_template import FileSidecar, Json
from streams.tasks.run import read_property
from streams.tasks.scripts.outcome import Outcome
from streams.tasks.scripts.runners import outlives_worker, patterns_of_every_delivery

WORKING_DIR = "/kestra/working-dir"

_IGNORED = {
    "waitForLogInterval": "each log is read to its end",
    "waitUntilReady": "it is for Apply and Get",
}


@task(
    "io.kestra.plugin.kubernetes.core.PodCreate",
    aliases=["io.kestra.plugin.kubernetes.PodCreate"],
    ignored=_IGNORED,
    variables=lambda context: {"workingDir": WORKING_DIR},
)
@dataclass(kw_only=True)
class PodCreate:
    """Runs a pod until its containers end, with files in and out, and keeps its log."""

    spec: Annotated[Any, Unrendered]  # Its templates also see `outputFiles`.
    target: Annotated[Target, Inline]
    metadata: Json = field(default_factory=dict)
    container_default_spec: Json = field(default_factory=dict)
    file_sidecar: FileSidecar = field(default_factory=FileSidecar)
    input_files: local.InputFiles | None = None
    output_files: Sequence[str] = ()
    wait_until_running: timedelta = timedelta(minutes=10)
    wait_running: timedelta = timedelta(hours=1)
    delete: bool = True
    resume: bool = True

    def run(self, context: Context) -> Json:
        from streams.tasks.scripts.output import ScriptOutput

        if outcome := Outcome.noted(context):
            return outcome.conclude()
        context.fence.check_runner("Kubernetes")
        self.target.namespace = self.target.namespace or self.metadata.get("namespace")
        self.output_files = [each.removeprefix(f"{WORKING_DIR}/") for each in self.output_files]
        if self.resume and outlives_worker(context):
            self.output_files = patterns_of_every_delivery(context, self.output_files)
        plan, output = self._plan(context), ScriptOutput(context)
        with self.target.connect(context, for_pod=True) as cluster:
            from streams.tasks.families.kubernetes.pod import Pod

            with Pod(context, cluster, plan, output).run() as status:
                outputs = {part: status.pod[part] for part in ("metadata", "status")} | {
                    "vars": output.vars()
                }
                if self.output_files:
                    found = local.find_outputs(context, self.output_files)
                    outputs["outputFiles"] = local.store_output_files(context, found)
                outcome = Outcome(outputs, _failure(status, plan, output.last_lines()) or output.fault)
                outcome.note(context)
        return outcome.conclude()

    def _plan(self, context: Context) -> Plan:
        paths = {name: f"{WORKING_DIR}/{name}" for name in self.output_files}
        variables = {"workingDir": WORKING_DIR, "outputFiles": paths}
        spec = read_property(context, "spec", self.spec, Json, extra=variables)
        if not (awaited := [str(each.get("name")) for each in maps_in(spec, "containers")]):
            raise TaskError("`spec` has no `containers`")
        return Plan(
            self.metadata,
            spec,
            self.container_default_spec,
            self.file_sidecar,
            self._folders(context),
            awaited,
            self.wait_until_running,
            ("waitRunning", self.wait_running),
            self.delete,
            self.resume,
            fits_any_delivery=True,
        )

    def _folders(self, context: Context) -> list[Folder]:
        """The files are gathered before the pod is made, so that a missing one leaves no pod waiting."""
        if not (self.input_files or self.output_files):
            return []
        if missing := [name for name, content in (self.input_files or {}).items() if content is None]:
            raise TaskError(f"the input file {missing[0]} has no content; is an earlier output missing?")
        local.write_input_files(context, self.input_files)
        wanted = None if context.shares_directory else self.output_files
        return [Folder(context.working_dir, WORKING_DIR, bool(self.output_files), wanted)]


def _failure(status: Status, plan: Plan, last_lines: list[str]) -> str | None:
    endings = {name: status.ending(name) or {} for name in plan.awaited}
    failures = "; ".join(failure_of(name, each) for name, each in endings.items() if each["exitCode"])
    shown = "".join(f"\n{line}" for line in last_lines)
    return failures + (shown and f"; the pod's last lines:{shown}") if failures else None
