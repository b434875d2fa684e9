"""The Kubernetes runner: a script in a pod, which sees its folders at the paths they have on the worker."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from streams.tasks import Context, TaskError
from streams.tasks.families.kubernetes.connection import connect
from streams.tasks.families.kubernetes.manifest import Folder, Plan, Private, maps_in, overlay
from streams.tasks.families.kubernetes.status import cause_of
from streams.tasks.pod_template import Json
from streams.tasks.scripts.docker_options import DockerOptions
from streams.tasks.scripts.output import ScriptOutput
from streams.tasks.scripts.pod_options import PodOptions, in_a_pod
from streams.tasks.scripts.runners import Ended, Script, outlives_worker

MAIN = "main"

_PULL = {"IF_NOT_PRESENT": "IfNotPresent", "ALWAYS": "Always", "NEVER": "Never", None: None}


class ScriptPod:
    """It takes the Docker runner's options too, on a worker whose container engine is Kubernetes."""

    def __init__(self, context: Context, options: PodOptions | DockerOptions, image: str | None) -> None:
        if isinstance(options, DockerOptions):
            docker, options = options, in_a_pod(options)
        else:
            docker = DockerOptions(credentials=options.credentials)
        if not (image := docker.image or image):
            raise TaskError("a script in a pod needs a `containerImage`")
        self.image: str = image
        self.lasts = options.resume and outlives_worker(context)
        self._context, self._options = context, options
        self._entry_point: Sequence[str] = [word for word in docker.entry_point if word]
        self._logins = docker.client_config(image)

    @contextmanager
    def run(self, script: Script, output: ScriptOutput) -> Iterator[Ended]:
        context, options = self._context, self._options
        inherits = options.inherit_cluster_config
        with connect(context, options.config, options.namespace, inherits=inherits, for_pod=True) as cluster:
            from streams.tasks.families.kubernetes.pod import Pod

            with Pod(context, cluster, self._plan(script), output).run() as status:
                ended, made = status.ending(MAIN) or {}, status.pod["metadata"]
                details = {"podName": made["name"], "namespace": made["namespace"]}
                details["nodeName"] = status.pod["spec"].get("nodeName")
                yield Ended(ended["exitCode"], details, cause_of(ended))

    def _plan(self, script: Script) -> Plan:
        options, (working_dir, *others) = self._options, script.changed
        wanted = None if options.sync_working_directory else script.wanted
        folders = [Folder(working_dir, str(working_dir), True, wanted)]
        folders += (Folder(each, str(each), each in others) for each in (*others, *script.given))
        sidecar, limit = options.file_sidecar, options.wait_until_completion
        return Plan(
            {"labels": options.labels, "annotations": options.annotations},
            self._spec(script),
            options.container_default_spec,
            replace(sidecar, default_spec=overlay(options.file_side_car_spec, sidecar.default_spec)),
            folders,
            [MAIN],
            options.wait_until_running,
            ("waitUntilCompletion", limit) if limit else None,
            options.delete,
            options.resume,
            registry_logins=self._logins,
        )

    def _spec(self, script: Script) -> Json:
        options, split = self._options, -1 if script.has_shell else 0
        main = {
            "name": MAIN,
            "image": self.image,
            "imagePullPolicy": _PULL[options.pull_policy],
            "command": [*self._entry_point, *script.command[:split]] or None,
            "args": [Private(each) for each in script.command[split:]] or None,
            "env": [{"name": name, "value": Private(value)} for name, value in script.env.items()],
            "workingDir": str(script.changed[0]),
            "resources": {"requests": options.resources.request, "limits": options.resources.limit},
        }
        written = maps_in(options.pod_spec, "containers")
        mains, sidecars = ([x for x in written if (x.get("name") == MAIN) == it] for it in (True, False))
        placement = {
            "serviceAccountName": options.service_account_name,
            "nodeSelector": options.node_selector,
            "tolerations": options.tolerations,
        }
        spec: Json = overlay({}, options.pod_spec, placement, {"restartPolicy": "Never"})
        return spec | {"containers": [overlay({}, *mains, options.container_spec, main), *sidecars]}
