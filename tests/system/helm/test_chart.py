import json
import re
import tomllib
from pathlib import Path
from typing import get_args

import msgspec
import pytest

from streams.api.app import Api
from streams.api.auth.access import Access
from streams.api.auth.roles import Proof
from streams.api.http.web_page import is_page
from streams.cli.serve import serve
from streams.flow.fence import Inherited, Privilege, Rules, fence_of
from streams.storage.secrets import open_store
from streams.user_files.config import read_config
from tests.support.api import MemoryServer
from tests.support.shared import CHECKOUT
from tests.system.helm.chart import CHART, EXAMPLES, UNUSUAL, VARIANTS, helm, of_kind, pod_of, render

SINGLE = EXAMPLES["single"]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())


def env_of(workload):
    return {each["name"]: each.get("value") for each in pod_of(workload)["containers"][0]["env"]}


@pytest.mark.parametrize("values", VARIANTS.values(), ids=VARIANTS)
def test_helm_lint(values):
    linted = helm("lint", "--strict", CHART, values=values)
    assert linted.returncode == 0, linted.stdout


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"history": {"type": "sqlite"}}, "/history/type"),
        ({"storage": {"type": "local"}}, "/storage/type"),
        ({"storage": {"type": "s3", "url": "/tmp/files"}}, "/storage/url"),
        ({"storage": {"url": "s3://unused"}}, "/storage/url"),
        (SINGLE | {"single": {"replicas": 2}}, "/single/replicas"),
        (SINGLE | {"single": {"replicas": None}}, "replicas"),
        ({"kafka": {"topics": {"replication": 1}}}, "/kafka/topics/replication"),
        ({"kafka": {"topics": {"minInSync": 1}}}, "/kafka/topics/minInSync"),
        ({"api": {"env": [{"name": "HEADRACE_HISTORY", "value": "sqlite://"}]}}, "/api/env/0/name"),
        ({"settings": {"storage": "/tmp"}}, "storage"),
        ({"encryption": {"secret": ""}}, "/encryption/secret"),
        ({"kafka": {"properties": {"sasl.password": "plain"}}}, "sasl.password"),
        ({"kafka": {"tls": {"caSecret": "unused"}}}, "/kafka/tls/caSecret"),
        ({"config": {"writableTopics": {"main": ["*-out"]}}}, "writableTopics/main/0"),
        ({"config": {"fences": {"main": {"allow": ["root"]}}}}, "fences/main/allow/0"),
        ({"trustedProxies": ["*"]}, "trustedProxies/0"),
        ({"flowSecrets": {"scoped": {"../config": "flows"}}}, "../config"),
        ({"access": {"grants": [{"role": "boss", "tenant": "main"}]}}, "/access/grants/0/role"),
        ({"access": {"configMap": "own", "providers": [{"issuer": "https://a"}]}}, "/access/providers"),
        ({"networkPolicy": {"from": []}}, "from"),
        ({"executor": {"replica": 3}}, "replica"),
        ({"workers": {"default": {"keda": {"enabled": True}}}}, "KEDA needs"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_values_that_would_lose_data_or_do_nothing_are_refused(values, cause):
    rendered = helm("template", CHART, values=values)
    assert rendered.returncode == 1
    assert cause in rendered.stderr


def test_each_role_has_its_kind_of_workload_and_only_its_own_secrets():
    more = {"flowSecrets": {"secret": "flows"}, "trustedProxies": ["10.0.0.0/8", "fd00::1"]}
    objects = render(EXAMPLES["strimzi"] | more, "headrace")
    assert list(of_kind(objects, "StatefulSet")) == ["headrace-coordinator", "headrace-executor"]
    workloads = {name[9:]: each for name, each in of_kind(objects, "StatefulSet", "Deployment").items()}
    workers = {"worker-default", "worker-reports"}

    def having(variable):
        return {name for name, each in workloads.items() if f"HEADRACE_{variable}" in env_of(each)}

    assert having("TOKEN") == {"api"}
    assert env_of(workloads["api"])["FORWARDED_ALLOW_IPS"] == "10.0.0.0/8,fd00::1"
    assert having("HISTORY") == {"api", "indexer", *workers}
    assert having("SECRETS_DIR") == {"api", "trigger", *workers}
    assert {name for name, each in workloads.items() if "replicas" not in each["spec"]} == workers
    reports = workloads["worker-reports"]
    assert (env_of(reports)["HEADRACE_DRAIN"], pod_of(reports)["terminationGracePeriodSeconds"]) == (
        "PT600S",
        630,
    )


def test_task_pods_give_a_token_to_the_workers_alone():
    objects = render({"taskPods": {"enabled": True, "namespace": "jobs"}})
    workloads = of_kind(objects, "StatefulSet", "Deployment", "Job")
    [worker] = (each for each in workloads.values() if pod_of(each)["automountServiceAccountToken"])
    assert pod_of(worker)["containers"][0]["args"] == ["serve", "worker"]
    assert env_of(worker)["HEADRACE_CONTAINER_ENGINE"] == "kubernetes"
    assert {each["metadata"]["namespace"] for each in of_kind(objects, "Role").values()} == {"jobs"}
    assert not of_kind(objects, "Namespace")
    assert not of_kind(render({}), "Namespace", "Role", "RoleBinding")


def test_scoped_secrets_need_no_unscoped_one():
    worker = of_kind(render({"flowSecrets": {"scoped": {"ads/eu": "keys"}}}), "Deployment")[
        "test-headrace-worker-default"
    ]
    folder, pod = env_of(worker)["HEADRACE_SECRETS_DIR"], pod_of(worker)
    volumes = {each["name"]: each.get("secret") for each in pod["volumes"]}
    mounts = [each for each in pod["containers"][0]["volumeMounts"] if each["mountPath"].startswith(folder)]
    assert {it["mountPath"]: volumes[it["name"]] for it in mounts} == {
        f"{folder}/ads/eu": {"secretName": "keys"}
    }


@pytest.mark.parametrize("variant", ["default", "single", "unusual"])
def test_only_the_api_and_the_metrics_can_be_reached(variant):
    objects = render(VARIANTS[variant])
    scraper = {"matchLabels": {"app.kubernetes.io/name": "prometheus"}}
    metrics, api = {"metrics": [{"namespaceSelector": {}, "podSelector": scraper}]}, {"http": "anyone"}
    if variant == "unusual":
        metrics, api = {}, {"http": UNUSUAL["networkPolicy"]["apiFrom"]}
    for workload in of_kind(objects, "StatefulSet", "Deployment").values():
        labels = workload["spec"]["template"]["metadata"]["labels"]
        policies = [
            each["spec"]
            for each in of_kind(objects, "NetworkPolicy").values()
            if each["spec"]["podSelector"]["matchLabels"].items() <= labels.items()
        ]
        rules = [rule for each in policies for rule in each.get("ingress", ())]
        opened = {port["port"]: rule.get("from") or "anyone" for rule in rules for port in rule["ports"]}
        assert policies
        assert opened == metrics | (api if "api" in pod_of(workload)["containers"][0]["args"] else {})
    assert not of_kind(render({"networkPolicy": {"enabled": False}}), "NetworkPolicy")


def test_every_variable_and_setting_is_an_option_of_serve():
    schema = json.loads((CHART / "values.schema.json").read_text())
    settings = (
        dict.fromkeys(schema["properties"]["settings"]["propertyNames"]["enum"], "") | UNUSUAL["settings"]
    )
    [pod] = of_kind(render(UNUSUAL | {"mode": "single", "settings": settings}), "StatefulSet").values()
    env = env_of(pod)
    assert env.keys() - {option.envvar for option in serve.params} == {"ENV_TEAM"}
    assert (env["HEADRACE_RUNNING_LIMIT"], env["HEADRACE_ALLOW_PROCESS_FALLBACK"]) == ("2000000", "true")


def test_only_the_api_gets_the_access_file_and_new_grants_restart_nothing(tmp_path):
    providers = [{"issuer": "https://login.example.com", "clientId": "headrace"}]
    grants = [{"role": "admin", "tenant": "*", "groups": ["platform"]}]
    before, after = (
        render({"access": {"providers": providers, "grants": each}}, "headrace") for each in ([], grants)
    )
    assert of_kind(before, "Deployment") == (deployments := of_kind(after, "Deployment"))
    assert [name for name, each in deployments.items() if "HEADRACE_ACCESS_FILE" in env_of(each)] == [
        "headrace-api"
    ]
    (file := tmp_path / "access.yaml").write_text(
        of_kind(after, "ConfigMap")["headrace-access"]["data"]["access.yaml"]
    )
    assert Access(file=file).policy.current().caller(Proof("ann", groups=("platform",))).may("admin", None)


def test_the_configurations_of_plugins_reach_the_config_file(tmp_path):
    entry = {"type": "io.kestra.plugin.fs.local.List", "values": {"allowed-paths": ["/data"]}}
    made = render({"config": {"pluginConfigurations": [entry]}}, "headrace")
    (file := tmp_path / "config.json").write_text(of_kind(made, "ConfigMap")["headrace"]["data"][file.name])
    assert msgspec.to_builtins(read_config(file).plugin_configurations) == (entry,)


def test_every_setting_of_a_fence_reaches_the_executors_which_restart_for_it(tmp_path):
    entry = {"namespaces": ["shared"], "types": ["*.Log"], "workerGroups": ["own"], "runners": ["Process"]}
    entry |= {"inherits": get_args(Inherited), "allow": get_args(Privilege)}
    before, after = (render({"config": {"fences": each}}, "headrace") for each in ({}, {"main/team": entry}))
    old, new = (of_kind(each, "StatefulSet")["headrace-executor"] for each in (before, after))
    assert old["spec"]["template"] != new["spec"]["template"]
    file = tmp_path / Path(env_of(new)["HEADRACE_CONFIG"]).name
    file.write_text(of_kind(after, "ConfigMap")["headrace"]["data"][file.name])
    fence = fence_of(read_config(file).fences, "main", "team.a", None)
    assert (fence.own, fence.rules) == (("team",), msgspec.convert(entry, Rules))
    assert len(entry) == len(Rules.__struct_fields__)


def test_the_ingress_routes_the_api_and_the_page_and_no_more(tmp_path):
    [ingress] = of_kind(render(EXAMPLES["strimzi"]), "Ingress").values()

    def is_routed(path):
        return any(
            path == each["path"] or (each["pathType"] == "Prefix" and path.startswith(f"{each['path']}/"))
            for each in ingress["spec"]["rules"][0]["http"]["paths"]
        )

    with MemoryServer(tmp_path) as server:
        routes = Api(server.installation, server.history, Access())._router.routes
    pages = ["/", "/ui/executions", "/assets/page.js"]
    assert all(map(is_page, pages))
    assert [path for path in (*pages, *(each.path for each in routes)) if not is_routed(path)] == []
    assert not any(map(is_routed, ["/metrics", "/health/ready"]))


def test_the_image_is_given_all_that_the_wheel_is_made_of():
    copied = set(re.findall(r"^COPY ([^-].*) \S+$", (CHECKOUT / "Dockerfile").read_text(), re.MULTILINE))
    copied = {name for line in copied for name in line.split()}
    wheel = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]
    assert copied >= {*wheel["packages"], *wheel["force-include"], PROJECT["project"]["readme"]}
    assert copied == set(re.findall(r"^!(.+)$", (CHECKOUT / ".dockerignore").read_text(), re.MULTILINE))
    assert f"appVersion: {PROJECT['project']['version']}\n" in (CHART / "Chart.yaml").read_text()


@pytest.mark.parametrize("login", ["kubernetes", "appRole", "token"])
def test_only_the_roles_that_read_secrets_can_log_in_to_vault(login):
    vault = {"address": "https://vault:8200", "login": login, "secret": "vault", "caSecret": "ca"}
    objects = render({"vault": vault}, "headrace")
    config = json.loads(of_kind(objects, "ConfigMap")["headrace"]["data"]["config.json"])
    assert open_store(config["secretStore"]).private_paths == [Path("/etc/headrace/vault/credential")]
    workloads = of_kind(objects, "StatefulSet", "Deployment").items()
    having = {name[9:] for name, each in workloads if "vault" in [v["name"] for v in pod_of(each)["volumes"]]}
    assert having == {"api", "trigger", "worker-default"}
