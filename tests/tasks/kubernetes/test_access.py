"""The kubectl tasks, connections, and what a flow may do as the worker."""

import base64
import json

import pytest

from tests.support.task_pods import (
    POD_CREATE,
    SHELL,
    pod_spec,
    script,
)

KUBECTL = "io.kestra.plugin.kubernetes.kubectl."


@pytest.fixture
def kubectl(worker, pods):
    """Runs a task with the flow's own login, which may do anything."""
    return lambda name, **more: worker.run(KUBECTL + name, {"connection": pods.plane.connection(), **more})


def test_objects_are_applied_read_and_deleted(worker, kubectl, monkeypatch):
    monkeypatch.setattr("streams.tasks.families.kubernetes.cluster.PAGE_SIZE", 1)
    spec = """
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: shirts.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Shirt, plural: shirts}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
kind: List
items:
  - apiVersion: example.com/v1
    kind: Shirt
    metadata: {name: blue}
    status: {conditions: [{type: Ready, status: "True"}]}
  - {apiVersion: example.com/v1, kind: Shirt, metadata: {name: red, labels: {day: 2024-01-01}}}
"""
    applied = kubectl("Apply", spec=spec, namespace="shop").outputs["metadata"]
    assert [(each["name"], each.get("namespace")) for each in applied[::2]] == [
        ("shop", None),
        ("blue", "shop"),
    ]
    assert kubectl("Apply", spec=spec, namespace="shop").outputs["metadata"][3] == applied[3]

    shirts = {"resourceType": "Shirt", "apiGroup": "example.com", "namespace": "shop"}
    listed = kubectl("Get", **shirts, fetchType="FETCH").outputs
    assert (listed["metadataItems"], listed["size"]) == (applied[2:], 2)
    one = kubectl(
        "Get", **shirts, resourcesNames=["green", "blue"], fetchType="FETCH_ONE", waitUntilReady="PT1M"
    )
    assert one.outputs["statusItem"] == {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    assert worker.messages("WARN") == ["green is not among the shirts"]
    assert (
        "no Ready condition"
        in kubectl("Get", **shirts, resourcesNames=["red"], waitUntilReady="PT0.1S").error
    )
    assert kubectl("Get", **shirts).outputs == {}

    for name in ("", "..", "../../pods"):
        assert "cannot be a name" in kubectl("Delete", **shirts, resourcesNames=["red", name]).error
    assert kubectl("Delete", **shirts, resourcesNames=["blue", "green"]).state == "SUCCESS"
    stored = kubectl("Get", **shirts, fetchType="STORE").outputs
    assert (stored["size"], 'day:"2024-01-01"' in worker.read(stored["uri"])) == (1, True)
    assert kubectl("Get", resourceType="deployments", fetchType="FETCH").outputs["size"] == 0
    assert "no kind hats" in kubectl("Get", resourceType="hats").error
    assert "needs apiVersion, kind and" in kubectl("Apply", spec="kind: Pod").error
    elsewhere = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: default}}"
    assert "names the namespace default" in kubectl("Apply", spec=elsewhere, namespace="shop").error


def test_a_connection_checks_the_server_and_has_only_its_own_credentials(worker, pods, tmp_path):
    def get(**connection):
        nodes = {"resourceType": "nodes", "fetchType": "FETCH", "inheritClusterConfig": True}
        outcome = worker.run(KUBECTL + "Get", nodes, connection=connection)
        return outcome.error or outcome.outputs["size"]

    plane, key, certificate = pods.plane, tmp_path / "key", tmp_path / "certificate"
    plane.issue(key, certificate, "/O=system:masters/CN=me", "-CA", plane.certificate, "-CAkey", plane.key)
    own = {
        "clientCertData": base64.b64encode(certificate.read_bytes()).decode(),
        "clientKeyData": key.read_text(),
    }
    assert get(**own) == 1
    assert get(**own, masterUrl=plane.url, trustCerts=True) == 1
    assert "CERTIFICATE_VERIFY_FAILED" in get(**own, masterUrl=plane.url, caCertData=certificate.read_text())
    by_name = plane.connection() | {"masterUrl": plane.url.replace("127.0.0.1", "localhost")}
    assert "Hostname mismatch" in get(**by_name)
    assert get(**by_name, disableHostnameVerification=True) == 1
    assert "system:anonymous" in get(masterUrl=plane.url, trustCerts=True)
    assert "system:anonymous" in get(oauthToken="")
    assert "must be PEM" in get(masterUrl=plane.url, caCertData="xxx")
    assert "clientKeyFile" in get(masterUrl=plane.url, clientKeyFile=str(key))
    assert "--lend-identity main" in get()


def test_the_charts_role_reaches_no_secret_and_no_other_namespace(worker, pods):
    worker.services = worker.services._replace(identity_borrowers=("main",))
    assert worker.outputs(KUBECTL + "Get", resourceType="pods", fetchType="FETCH")["metadataItems"] == []
    assert "403" in worker.error(KUBECTL + "Get", resourceType="secrets")
    assert "403" in worker.error(KUBECTL + "Get", resourceType="pods", namespace="default")
    assert "403" in worker.error(POD_CREATE, spec=pod_spec("true"), namespace="default")

    spec = pod_spec("true", securityContext={"privileged": True})
    pod = json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec}, indent=1)
    assert "--allow-container privileged" in worker.error(KUBECTL + "Apply", spec=pod)
    worker.services = worker.services._replace(container_privileges=("privileged",))
    assert "violates PodSecurity" in worker.error(POD_CREATE, spec=spec)


@pytest.mark.parametrize(
    ("runner", "privilege"),
    [
        ({"serviceAccountName": "test-headrace"}, "serviceAccount"),
        ({"podSpec": {"automountServiceAccountToken": "{{ true }}"}}, "serviceAccount"),
        (
            {
                "podSpec": {
                    "volumes": [
                        {"name": "a", "projected": {"sources": [{"serviceAccountToken": {"path": "a"}}]}}
                    ]
                }
            },
            "serviceAccount",
        ),
        ({"podSpec": {"volumes": [{"name": "a", "secret": {"secretName": "keys"}}]}}, "secrets"),
        ({"containerSpec": {"envFrom": [{"secretRef": {"name": "keys"}}]}}, "secrets"),
        ({"podSpec": {"volumes": [{"name": "a", "hostPath": {"path": "/srv"}}]}}, "volumes"),
        (
            {"podSpec": {"volumes": [{"name": "a", "persistentVolumeClaim": {"claimName": "storage"}}]}},
            "volumes",
        ),
        ({"podSpec": {"hostNetwork": True}}, "networkMode"),
        (
            {"containerDefaultSpec": {"securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}}},
            "privileged",
        ),
        ({"fileSideCarSpec": {"securityContext": {"privileged": True}}}, "privileged"),
        (
            {"annotations": {"container.apparmor.security.beta.kubernetes.io/main": "unconfined"}},
            "privileged",
        ),
        ({"type": "io.kestra.plugin.scripts.runner.docker.Docker", "volumes": ["/srv:/srv"]}, "volumes"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_pod_gets_nothing_that_the_operator_has_not_allowed(worker, pods, runner, privilege):
    assert f"--allow-container {privilege}" in worker.error(SHELL, script("true", **runner))
    assert pods.live() == []


def test_a_fence_holds_for_pods_whatever_the_worker_allows(worker, pods):
    allowed = {"identity_borrowers": ("main",), "container_privileges": ("serviceAccount",)}
    worker.services = worker.services._replace(**allowed)
    spec, account = pod_spec("true"), {"serviceAccountName": "default"}
    worker.fence_in(runners=["Docker"])
    for type_, properties in ((SHELL, script("true")), (POD_CREATE, {"spec": spec})):
        assert "keeps it from the Kubernetes runner" in worker.error(type_, properties)
    worker.fence_in()
    for type_, properties, cause in (
        (SHELL, script("true", **account), "keeps it from `serviceAccount`"),
        (POD_CREATE, {"spec": spec | account}, "keeps it from `serviceAccount`"),
        (POD_CREATE, {"spec": spec, "inputFiles": {"a": worker.store("x")}}, "from the namespace given"),
        (POD_CREATE, {"spec": pod_spec("{{ secret('TOKEN') }}")}, "from the secrets of the tenant"),
        (POD_CREATE, {"spec": spec, "namespace": "default"}, "the worker starts pods in"),
        (KUBECTL + "Get", {"resourceType": "pods"}, "give `masterUrl` and credentials"),
    ):
        assert cause in worker.error(type_, properties)
    assert pods.started() == pods.live() == []
    worker.fence_in(allow=["serviceAccount", "identity"])
    worker.outputs(KUBECTL + "Get", resourceType="pods")
    worker.outputs(POD_CREATE, spec=spec | account)
