"""Whatever the simulator makes happen can be verified, exported and compared."""

import json
import re
from contextlib import closing

import pytest
import yaml

from streams.engine.executions import agenda, chains
from streams.engine.records.commands import SkipApplied
from streams.engine.records.events import StateChange
from streams.flow.loading.loader import load_flow
from streams.ops.log_replay.comparison import compare
from streams.ops.log_replay.export import WARNING, Unexportable, export
from streams.ops.log_replay.partition import ReplayInstallation
from streams.ops.log_replay.reading import StartPoint
from streams.ops.log_replay.verification import verify
from streams.testing.runner import run_tests
from streams.user_files.config import Config
from tests.system.simulation.world import World

BEYOND_A_TEST = "the skip list ended it|has been migrated|a hold has stopped it"


@pytest.mark.parametrize("seed", range(200))
def test_a_world_can_be_replayed(seed, tmp_path):
    with World(seed, tmp_path / "world") as world:
        if agenda.STEP_BUDGET < 100:  # A test has no chains, and those outrun only so small a budget.
            chains.FOLLOWERS_MAX = 0  # The world puts it back.
        world.play()
        changes = world.engine.messages("execution-state-change", StateChange)
        endings = {change.key: change.execution for change in changes}
        with closing(ReplayInstallation(world.engine.installation)) as past:
            verified = verify(past, StartPoint())
            assert (verified.mismatch, verified.partial, verified.changes) == (None, 0, len(changes))
            skipped = {each.key for each in world.engine.messages("execution-command", SkipApplied)}
            for name in skipped:
                with pytest.raises(Unexportable, match=BEYOND_A_TEST):
                    export(past, name)
            for name in endings.keys() - skipped:
                check_export(past, endings[name], tmp_path / name)
            check_comparison(past, endings.values())


def check_export(past, execution, folder):
    folder.mkdir()
    try:
        text = export(past, execution.id)
    except Unexportable as error:
        assert "a hold has" in str(error) or ("migrated" in str(error) and execution.flow_revision > 1)
        return
    assert WARNING not in text, text
    [test] = yaml.safe_load(text)["tests"]
    assert test["expect"]["state"] == execution.state.current
    assert len(test["expect"]["tasks"]) == len(execution.task_run_list or ())

    for latest in past.catalog.flows(past.catalog.offset):
        flow_id = latest.flow.rpartition(":")[2]
        number = execution.flow_revision if flow_id == execution.flow_id else latest.revision
        (folder / f"{flow_id}.yaml").write_text(past.catalog.revision(latest.flow, number, 10**9).source)
    (folder / "it.test.yaml").write_text(text)
    assert [result.failures for result in run_tests([folder], [], Config())] == [[]]


def check_comparison(past, executions):
    """An edit that changes nothing must not seem to. A flow's revisions may really differ."""
    catalog = past.catalog
    flows = [
        load_flow(json.dumps(json.loads(latest.source) | {"description": "edited"}))
        for latest in catalog.flows(catalog.offset)
        if len(catalog.revisions(latest.flow)) == 1
    ]
    compared = compare(past, flows, "main", StartPoint())
    assert all(re.search(BEYOND_A_TEST, str(kind)) for kind in compared.groups), compared.groups
    assert compared.compared == sum(each.flow_id in {flow.id for flow in flows} for each in executions)
