"""Each way out of a namespace, tried by a flow with no fence, with a fence, and with an opening in it."""

import subprocess

import pytest
import yaml

from streams.engine.levels import FIRST_LEVEL, LEVEL, objection
from streams.engine.records.flows import Deploy
from streams.flow.fence import fence_of
from streams.installation.configuration import configuration_of, settings_of
from streams.storage.uris import owner_of
from streams.user_files import BadFile
from streams.user_files.config import read_config
from tests.support.engine import source_of
from tests.support.programs import program
from tests.support.watching import WatchingEngine, flow_with

OWN, OTHER = "firm.team", "firm.team-b"  # The second only looks like a child of the first.
CORE = "io.kestra.plugin.core"
NAMED = "'{{ vars.other }}'"  # A deploy cannot see where this leads.
END = "endDate: '2040-01-01T00:00:00Z'"
USE = {"namespaces": [OTHER]}
VICTIM = """
id: victim
triggers: [{id: yearly, type: Schedule, cron: "0 0 1 7 *"}]
tasks: [{id: file, type: Write, content: x}, {id: say, type: Log, message: hi}, {id: wait, type: Pause}]
"""


def returns(expression):
    return f'type: Return, format: "{{{{ {expression} }}}}"'


# Each has a task, and the entry that lets it through. With None, nothing does.
WAYS = {
    "subflow": (f"type: Subflow, namespace: {NAMED}, flowId: victim, wait: false", USE),
    "batches": (
        f"type: ForEachItem, namespace: {NAMED}, flowId: victim, wait: false, batch: {{rows: 1}}, "
        f"items: 'kestra:///firm/team/_files/file'",
        USE,
    ),
    "event": (f"type: SendEvent, namespace: {NAMED}, name: paid, key: a", USE),
    "kv()": (returns("kv('key', vars.other)"), USE),
    "kv.Get": (f"type: Get, key: key, namespace: {NAMED}", USE),
    "kv.Get, cached": (f"type: Get, key: key, namespace: {NAMED}, taskCache: {{enabled: true}}", USE),
    "kv.Set": (f"type: Set, key: key, value: x, namespace: {NAMED}", None),
    "a parent's key": (returns("kv('above')"), {"inherits": ["kv"]}),
    "a parent's key, set": ("type: Set, key: above, value: x, namespace: firm", None),
    "a parent's file": (returns("read('nsfile://firm/file')"), {"inherits": ["files"]}),
    "the tenant's secret": (returns("secret('shared')"), {"inherits": ["secrets"]}),
    "a namespace file": (returns("read('file', namespace=vars.other)"), USE),
    "an execution's file": (returns("read(vars.uri)"), USE),
    "a parent's flow in the same folder": (
        returns("read('kestra:///firm/team/executions/1/file')"),
        {"namespaces": ["firm"]},
    ),
    "a file's size": (f"type: {CORE}.storage.Size, uri: '{{{{ vars.uri }}}}'", USE),
    "a file, deleted": (f"type: {CORE}.storage.Delete, uri: '{{{{ vars.uri }}}}'", None),
    "logs": (f"type: {CORE}.log.Fetch, executionId: '{{{{ vars.execution }}}}'", USE),
    "resume": (f"type: {CORE}.execution.Resume, executionId: '{{{{ vars.execution }}}}'", None),
    "toggle": (f"type: {CORE}.trigger.Toggle, namespace: {NAMED}, flowId: victim, trigger: yearly", None),
    "purge executions": (f"type: {CORE}.execution.PurgeExecutions, namespace: {NAMED}, {END}", None),
    "purge logs": (f"type: {CORE}.log.PurgeLogs, namespace: {NAMED}, {END}", None),
    "purge keys": (f"type: {CORE}.kv.PurgeKV, namespaces: [{NAMED}]", None),
    "a templated process": (
        f'type: {CORE}.templating.TemplatedTask, spec: "{{type: io.kestra.plugin.scripts.shell.Commands, '
        f'commands: [pwd], taskRunner: {{type: {CORE}.runner.Process}} }}"',
        {"runners": ["Process"]},
    ),
    "embedded SQL": ("type: io.kestra.plugin.jdbc.sqlite.Query, sql: select 1", {"runners": ["Process"]}),
}


def try_deploy(engine, flow, reach=None, namespace=OWN):
    flow = {"id": "flow", "namespace": namespace} | (yaml.safe_load(flow) if isinstance(flow, str) else flow)
    return engine.ask(Deploy, namespace=namespace, flow_id=flow["id"], source=source_of(flow), reach=reach)


def deploy(*given, **named):
    reply = try_deploy(*given, **named)
    assert reply.verdict == "done", reply.message


def outcome(engine, flow_id="flow", namespace=OWN):
    """The state, and all that the execution has logged."""
    execution_id = engine.start(flow_id, namespace=namespace)
    engine.end(execution_id)
    engine.settle()
    lines = [each.message for each in engine.messages("task-log") if each.execution_id == execution_id]
    vault = engine.installation.vault("main")
    return engine.head(execution_id).state.value, " ".join(map(vault.reveal, lines))


@pytest.fixture
def make_world(make_engine):
    def make(entry=None):
        fences = {} if entry is None else {f"main/{OWN}": entry}
        engine = make_engine(environ={"SECRET_SHARED": "c2hhcmVk"}, fences=fences)
        services = engine.installation.services
        services.key_values.set("main", OTHER, "key", "theirs")
        services.key_values.set("main", "firm", "above", "theirs")
        for folder in ("firm/_files", "firm/team/_files", "firm/team-b/_files", "firm/team/executions/1"):
            with services.files.create("main", f"kestra:///{folder}/file") as file:
                file.write(b"text\n")
        deploy(engine, VICTIM, namespace=OTHER)
        paused = engine.start("victim", namespace=OTHER)
        engine.settle()
        [uri] = services.files.list("main", f"kestra:///firm/team-b/victim/executions/{paused}")
        engine.variables = {"other": OTHER, "execution": paused, "uri": uri}
        return engine

    return make


def tries(engine, task, reach=None):
    tasks = yaml.safe_load(f"[{{id: a, {task}}}]")
    deploy(engine, {"variables": engine.variables, "tasks": tasks}, reach)
    return outcome(engine)


@pytest.mark.parametrize(("task", "opening"), WAYS.values(), ids=WAYS)
def test_a_way_out_is_open_only_without_a_fence_or_with_an_admins_leave(make_world, task, opening):
    engine = make_world()
    state, log = tries(engine, task, reach=[OWN])
    assert (state, f"the fence of {OWN}" in log) == ("FAILED", True), log
    state, log = tries(engine, task)
    assert state == "SUCCESS", log
    state, log = tries(make_world(opening or {"namespaces": ["*"], "inherits": ["kv", "files"]}), task)
    assert state == ("SUCCESS" if opening else "FAILED"), log


UPLOAD = (
    f"type: {CORE}.namespace.UploadFiles, namespace: {OWN}, filesMap: {{file: '{{{{ outputs.b.uri }}}}'}}"
)
USES_OF_A_FILE = {
    "read()": returns("read('file')"),
    "a URI": returns("read('kestra:///firm/team/_files/file')"),
    "a script's files": "type: Shell, commands: [sh file], namespaceFiles: {enabled: true}",
    "an input file": "type: Shell, commands: [sh x], inputFiles: {x: 'nsfile:///file'}",
    "a download": f"type: {CORE}.namespace.DownloadFiles, namespace: {OWN}, files: [file]",
}


@pytest.mark.parametrize("use", USES_OF_A_FILE.values(), ids=USES_OF_A_FILE)
def test_files_that_a_team_has_changed_do_not_run_beyond_its_reach(make_world, use):
    engine = make_world()
    deploy(
        engine, f"{{id: plant, tasks: [{{id: b, type: Write, content: pwd}}, {{id: a, {UPLOAD}}}]}}", [OWN]
    )
    assert outcome(engine, "plant")[0] == "SUCCESS"
    state, log = tries(engine, use)
    assert (state, f"/file was last written by an author of only {OWN}" in log) == ("FAILED", True), log
    engine.installation.catalog.own_fences = {"main/firm": {"runners": ["Process"]}}
    assert outcome(engine)[0] == "FAILED"
    engine.installation.catalog.own_fences = {f"main/{OWN}": {"runners": ["Process"]}}
    assert outcome(engine)[0] == "SUCCESS"


def test_a_fenced_flow_has_all_of_its_own(make_world):
    engine = make_world()
    deploy(engine, "{id: child, tasks: [{id: a, type: Write, content: x}]}", [OWN], namespace=f"{OWN}.sub")
    flow = f"""
    tasks:
      - {{id: set, type: Set, key: key, value: x, namespace: {OWN}.sub, taskCache: {{enabled: true}}}}
      - {{id: miss, {returns("kv('absent', errorOnMissing=false)")}}}
      - {{id: write, type: Write, content: x}}
      - {{id: read, {returns("read(outputs.write.uri) ~ read('file')")}}}
      - {{id: call, type: Subflow, namespace: {OWN}.sub, flowId: child}}
      - {{id: state, type: {CORE}.state.Set, data: {{a: b}}}}
      - {{id: folder, type: WorkingDirectory, tasks: [{{id: inside, type: Write, content: x}}]}}
      - {{id: keys, type: {CORE}.kv.PurgeKV, expiredOnly: false}}
      - {{id: logs, type: {CORE}.log.PurgeLogs, {END}}}
      - {{id: runs, type: {CORE}.execution.PurgeExecutions, {END}}}
    """
    deploy(engine, flow, [OWN])
    state, log = outcome(engine)
    assert state == "SUCCESS", log
    assert engine.installation.services.key_values.namespaces("main") == ["firm", OTHER]
    assert engine.installation.history().logs("main", engine.variables["execution"])


@pytest.mark.parametrize(
    ("flow", "entry", "cause"),
    [
        (f"tasks: [{{id: a, type: Subflow, namespace: {OTHER}, flowId: b}}]", {}, "`namespaces`"),
        (f"tasks: [{{id: a, type: Get, namespace: {OTHER}, key: b}}]", {}, "`namespaces`"),
        ("tasks: [{id: a, type: Shell, commands: [pwd]}]", {}, "Process runner"),
        ("tasks: [{id: a, type: Get, key: b, workerGroup: {key: gpu}}]", {}, "worker group gpu"),
        ("tasks: [{id: a, type: Get, key: b}]", {"workerGroups": ["own"]}, "worker group default"),
        ("tasks: [{id: a, type: Get, key: b}]", {"types": [f"{CORE}.log.*"]}, "`types`"),
        *(
            (
                "tasks: [{id: a, type: io.kestra.plugin.scripts.shell.Commands, commands: [pwd], "
                f"taskRunner: {{type: io.kestra.plugin.scripts.runner.docker.Docker, {name}: {value}}}}}]",
                {},
                f"`{name}`",
            )
            for name, value in (("volumes", "['/a:/b']"), ("networkMode", "host"), ("host", "'unix:///a'"))
        ),
        (
            "{tasks: [{id: a, type: Log, message: b}], triggers: [{id: t, type: Flow, "
            f"conditions: [{{type: ExecutionNamespace, namespace: {OTHER}}}]}}]}}",
            {},
            "The trigger `t`",
        ),
    ],
)
def test_a_deploy_refuses_what_the_source_shows(make_engine, flow, entry, cause):
    engine = make_engine(fences={f"main/{OWN}": entry})
    reply = try_deploy(engine, flow)
    assert (reply.verdict, cause in reply.message) == ("invalid", True), reply.message
    deploy(engine, flow, namespace="elsewhere")


@pytest.mark.parametrize(
    ("task", "entry", "cause"),
    [
        ("type: Log, message: a", {"types": []}, "`types`"),
        ("type: Get, key: a, workerGroup: {key: gpu}", {}, "worker group gpu"),
        ("type: Get, key: a", {"workerGroups": ["own"]}, "worker group default"),
        ("type: Shell, commands: [pwd]", {}, "Process runner"),
        ("type: io.kestra.plugin.scripts.shell.Commands, commands: [pwd]", {}, "Process runner"),
        ("type: io.kestra.plugin.scripts.shell.Commands, commands: [pwd]", {"runners": []}, "Docker runner"),
        (
            "type: io.kestra.plugin.scripts.shell.Commands, commands: [pwd], docker: {networkMode: host}",
            {},
            "`networkMode`; an admin",
        ),
    ],
)
def test_a_new_fence_holds_for_flows_that_are_deployed_already(engine, task, entry, cause):
    engine.installation.services = engine.installation.services._replace(allow_process_fallback=True)
    deploy(engine, f"tasks: [{{id: a, {task}}}]")
    engine.installation.catalog.own_fences = {"main": entry}
    state, log = outcome(engine)
    assert (state, cause in log) == ("FAILED", True), log


def test_every_replica_goes_by_the_recorded_fences_once_all_are_upgraded(make_engine):
    executor, replica = make_engine(fences={"main": {}}), make_engine()
    catalog = replica.installation.catalog
    for offset, level in ((10, FIRST_LEVEL), (20, LEVEL)):
        catalog.configure(
            offset, settings_of(configuration_of(executor.settings, level, 0), replica.settings)
        )
    assert [catalog.fence_for("main:a:b", None, as_of).allows("java") for as_of in (11, 21)] == [True, False]
    assert "`reach`" in objection(Deploy(namespace="a", flow_id="b", source="", reach=["a"]), FIRST_LEVEL, {})


def test_an_outside_trigger_is_fenced_too(tmp_path):
    with WatchingEngine(tmp_path, environ={"SECRET_SHARED": "c2hhcmVk"}) as engine:
        trigger = {"type": "test.NewItems", "source": "fenced", "token": "{{ secret('shared') }}"}
        deploy(engine, flow_with(trigger), ["test"], namespace="test")
        engine.add_triggers()
        assert "keeps it from the secrets of the tenant" in engine.error()


def test_a_flowables_own_steps_need_no_leave(make_engine):
    engine = make_engine(fences={"main": {"types": [f"{CORE}.flow.WorkingDirectory", "*.Loop", "*.Write"]}})
    folder = "{id: b, type: WorkingDirectory, tasks: [{id: c, type: Write, content: x}]}"
    deploy(engine, f"{{dialect: '2.0', tasks: [{{id: a, type: Loop, values: [1], tasks: [{folder}]}}]}}")
    state, log = outcome(engine)
    assert state == "SUCCESS", log


def flows_run(engine):
    engine.settle()
    return sorted(head.flow_id for head in engine.watcher.heads.values())


@pytest.mark.parametrize(("entry", "heard"), [(None, True), ({}, False), (USE, True)])
def test_a_flow_trigger_hears_only_what_it_may_use(make_engine, entry, heard):
    engine = make_engine(fences={} if entry is None else {f"main/{OWN}": entry})
    say = "tasks: [{id: a, type: Log, message: a}]"
    deploy(engine, f"{{id: ear, triggers: [{{id: t, type: Flow, states: [SUCCESS]}}], {say}}}")
    deploy(engine, say, namespace=OTHER)
    outcome(engine, namespace=OTHER)
    assert flows_run(engine) == ["ear"] * heard + ["flow"]


@pytest.mark.parametrize("reach", [None, [OWN]])
def test_templates_do_not_borrow_the_fence_of_the_flow_that_renders_them(make_world, reach):
    engine, steal = make_world(), "\"{{ secret('shared') }}\""
    say = "tasks: [{id: a, type: Log, message: a}]"
    deploy(engine, f"{{id: child, inputs: [{{id: x, type: STRING, defaults: {steal}}}], {say}}}", reach)
    deploy(engine, f"{{id: parent, tasks: [{{id: a, type: Subflow, namespace: {OWN}, flowId: child}}]}}")
    assert outcome(engine, "parent")[0] == ("FAILED" if reach else "SUCCESS")

    deploy(engine, f"{{id: plain, {say}}}")
    call = f"{{id: a, type: Subflow, namespace: {OWN}, flowId: plain, outputs: {{x: {steal}}}}}"
    deploy(engine, f"tasks: [{call}]", reach)
    assert outcome(engine)[0] == ("FAILED" if reach else "SUCCESS")

    trigger = f"{{id: t, type: Flow, states: [SUCCESS], inputs: {{x: {steal}}}}}"
    deploy(engine, f"{{id: ear, inputs: [{{id: x, type: STRING}}], triggers: [{trigger}], {say}}}", reach)
    outcome(engine, "plain")
    assert ("ear" in flows_run(engine)) == (reach is None)


@pytest.mark.parametrize(("target", "state"), [(OWN, "SUCCESS"), (OTHER, "FAILED")])
def test_what_a_flow_deploys_inherits_its_reach(make_world, tmp_path, target, state):
    engine, repository = make_world({"runners": ["Process"], **USE}), tmp_path / "repository"
    (repository / "_flows").mkdir(parents=True)
    (repository / "_flows/made.yml").write_text(
        source_of("{id: made, tasks: [{id: a, type: Log, message: a}]}")
    )
    git = [program("git"), "-C", repository, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for words in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "a"]):
        subprocess.run([*git, *words], check=True)
    sync = (
        f"type: io.kestra.plugin.git.SyncFlows, url: '{repository}', branch: main, targetNamespace: {target}"
    )
    ended, log = tries(engine, sync)
    assert ended == state, log
    revisions = engine.installation.catalog.revisions(f"main:{target}:made")
    assert [each.reach for each in revisions] == ([[OWN]] if target == OWN else [])


@pytest.mark.parametrize(
    ("scope", "reach", "own"),
    [
        ("main", None, None),
        ("main", ["a.b", "c"], ("a.b", "c")),
        ("main/a", ["a.b", "c"], ("a.b",)),
        ("main/a.b", ["a", "c"], ("a.b",)),
        ("other/a.b", ["a"], ("a",)),
        ("main/a", [], ("a.b",)),
    ],
)
def test_a_flows_own_namespaces_are_in_both_its_entry_and_its_reach(scope, reach, own):
    assert fence_of({scope: {}}, "main", "a.b", reach).own == own


@pytest.mark.parametrize(
    ("path", "namespace"),
    [
        ("a/b/_files/c/executions/d", "a.b"),
        ("a/b/task/cache/cache.zip", "a"),
        ("a/b/c/cache/executions/1/x", "a.b.c"),
        ("a/executions/executions/1/x", "a"),
        ("a/b%2F_kv/key.json", "a.b"),
        ("_purged/a.b/flow.txt", "a.b"),
    ],
)
def test_a_file_belongs_to_one_namespace(path, namespace):
    assert owner_of(f"kestra:///{path}")[0] == namespace


@pytest.mark.parametrize(
    "fences",
    ["{firm.team: {}}", "{main: {runner: []}}", "{main: {allow: [root]}}", "{main: {namespaces: [a.*]}}"],
)
def test_a_mistyped_fence_is_refused(tmp_path, fences):
    (file := tmp_path / "config.yaml").write_text(f"fences: {fences}")
    with pytest.raises(BadFile, match="the fence"):
        read_config(file)
