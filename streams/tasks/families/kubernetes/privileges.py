"""What in a pod could reach its node, the worker or the engine, so that the operator must allow it."""

from collections.abc import Iterator
from typing import Any

from streams.tasks import Context, TaskError

# Each is a value of --allow-container, with the fields that need it.
PRIVILEGES = {
    "privileged": (
        *("privileged", "hostPID", "hostIPC", "hostProcess", "add", "procMount", "seLinuxOptions"),
        *("sysctls", "nodeName", "runtimeClassName", "ephemeralContainers"),
    ),
    "networkMode": ("hostNetwork", "hostPort", "host"),
    "deviceRequests": ("resourceClaims",),
    "serviceAccount": (
        *("serviceAccount", "serviceAccountName", "automountServiceAccountToken"),
        *("serviceAccountToken", "podCertificate"),
    ),
    "secrets": (
        *("secret", "secretRef", "secretKeyRef", "imagePullSecrets"),
        *("configMap", "configMapRef", "configMapKeyRef"),
    ),
    "volumes": (),  # Kubernetes adds kinds of volume, so the harmless ones are listed instead.
}

_NEEDED_BY = {field: privilege for privilege, fields in PRIVILEGES.items() for field in fields}
_PLAIN_VOLUME = {"name", "emptyDir", "downwardAPI", "projected", "secret", "configMap"}
_USERS_OWN_KEYS = {"labels", "matchLabels", "nodeSelector", "limits", "requests"}
# These choose a security profile, or a cloud role or a network that the cluster hands out by annotation.
_POWERFUL_ANNOTATIONS = ("security.", "iam.amazonaws.com/", "cni.cncf.io/", "cni.projectcalico.org/")
_UNSET: tuple[Any, ...] = (None, False, "false", "", [], {})


def require_allowed(context: Context, written: Any) -> None:
    """Checks a pod, or any parts of one, that a flow wants to start as the worker."""
    for field, privilege in _asked(written):
        context.fence.check_privilege(privilege)
        if privilege not in context.services.container_privileges:
            raise TaskError(
                f"a pod's `{field}` can open the cluster to the flow; "
                f"to allow that, start the worker with --allow-container {privilege}"
            )


def _asked(written: Any) -> Iterator[tuple[str, str]]:
    if isinstance(written, list):
        for each in written:
            yield from _asked(each)
    elif isinstance(written, dict):
        for field, value in written.items():
            if field not in _USERS_OWN_KEYS and value not in _UNSET:
                yield from _asked_by(field, value)


def _asked_by(field: str, value: Any) -> Iterator[tuple[str, str]]:
    if field == "annotations" and isinstance(value, dict):
        powerful = (name for name in value if any(part in name for part in _POWERFUL_ANNOTATIONS))
        yield from ((name, "privileged") for name in powerful)
        return
    if field in _NEEDED_BY:
        yield field, _NEEDED_BY[field]
    elif field == "volumes" and isinstance(value, list):
        kinds = (kind for volume in value if isinstance(volume, dict) for kind in volume)
        yield from ((kind, "volumes") for kind in kinds if kind not in _PLAIN_VOLUME)
    elif (field in ("seccompProfile", "appArmorProfile") and value != {"type": "RuntimeDefault"}) or (
        field == "priorityClassName" and str(value).startswith("system-")
    ):
        yield field, "privileged"
    yield from _asked(value)
