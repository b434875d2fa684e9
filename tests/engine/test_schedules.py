"""The clock starts on Monday, 2030-01-14, at 12:00 UTC."""

import pytest

from streams.engine.flows.dates import Dates
from streams.engine.records.flows import Backfill, DeleteFlow, Deploy, SteerTrigger
from tests.support.engine import DAY, HOUR, MINUTE, NOON, SECOND, source_of
from tests.support.scenarios import be_down, dates, scheduled


def steer(engine, **fields):
    return engine.do(
        SteerTrigger, namespace="test", flow_id="flow", trigger_id="tick", **fields
    ).flow.schedules["tick"]


def test_a_tick_has_its_dates_inputs_and_labels(engine):
    trigger = "cron: '@daily', timezone: Asia/Tokyo, inputs: {day: \"{{ trigger.date | date('d', timeZone='Asia/Tokyo') }}\"}, labels: {by: '{{ flow.id }}'}"
    engine.deploy(scheduled(trigger, rest="inputs: [{id: day, type: INT}]"))
    engine.pass_time(4 * HOUR)
    [run] = map(engine.get, engine.ids("flow"))
    assert run["trigger"]["variables"] == {
        "date": "2030-01-15T00:00:00+09:00",
        "next": "2030-01-16T00:00:00+09:00",
        "previous": "2030-01-14T00:00:00+09:00",
    }
    assert (run["inputs"], run.labels["by"], run.labels["system.from"]) == ({"day": 15}, "flow", "trigger")
    assert run["state"]["startDate"] == "2030-01-14T15:00:00.000000Z"


def test_seconds(engine):
    engine.deploy(scheduled("cron: '*/20 * * * * *', withSeconds: true"))
    engine.pass_time(MINUTE)
    assert dates(engine, 14, 19) == ["00:20", "00:40", "01:00"]


def test_on_dates(engine):
    engine.deploy(
        scheduled("dates: ['2030-01-14T11:00:00Z', '2030-01-14T15:00:00Z', '2030-01-14T13:00:00Z']")
    )
    engine.pass_time(DAY)
    assert dates(engine) == ["13:00", "15:00"]


def test_conditions_pass_over_dates(engine):
    engine.deploy(scheduled("cron: '0 6 * * *', conditions: [{type: Weekend}]"))
    engine.pass_time(7 * DAY)
    assert dates(engine, 5, 10) == ["01-19", "01-20"]
    assert engine.get(engine.ids("flow")[1])["trigger"]["variables"]["next"].startswith("2030-01-26")


def test_a_condition_on_the_clock_is_tested_as_of_each_date(engine):
    condition = "{type: Expression, expression: \"{{ now() | date('dd') == '17' }}\"}"
    engine.deploy(scheduled(f"cron: '0 6 * * *', conditions: [{condition}]"))
    engine.pass_time(7 * DAY)
    assert dates(engine, 5, 10) == ["01-17"]


def test_a_condition_can_read_the_outside_world(engine):
    condition = "{type: Expression, expression: \"{{ kv('go', errorOnMissing=false) == 'now' }}\"}"
    engine.deploy(scheduled(f"cron: '0 * * * *', conditions: [{condition}]"))
    engine.pass_time(2 * HOUR)
    engine.run("{id: other, tasks: [{id: set, type: Set, key: go, value: now}]}")
    engine.pass_time(HOUR)
    assert dates(engine) == ["15:00"]


def test_a_condition_that_cannot_be_evaluated_gives_a_failed_execution(engine):
    engine.deploy(
        scheduled("cron: '0 * * * *', conditions: [{type: Expression, expression: '{{ absent }}'}]")
    )
    engine.pass_time(HOUR)
    assert "absent" in engine.get(engine.ids("flow")[0])["reason"]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("recoverMissedSchedules: ALL", ["13:00", "14:00", "15:00"]),
        ("recoverMissedSchedules: LAST", ["15:00"]),
        ("recoverMissedSchedules: NONE", []),
        ("lateMaximumDelay: PT2H", ["14:00", "15:00"]),
    ],
)
def test_dates_missed_while_down(engine, setting, expected):
    engine.deploy(scheduled(f"cron: '0 * * * *', {setting}"))
    be_down(engine, 3 * HOUR + 30 * MINUTE)
    engine.pass_time(30 * MINUTE)
    assert dates(engine) == [*expected, "16:00"]
    assert engine.get(engine.ids("flow")[-1])["state"]["startDate"][11:19] == "16:00:00"


def test_a_tick_that_is_a_moment_late_is_not_missed(engine):
    engine.deploy(scheduled("cron: '0 * * * *', recoverMissedSchedules: NONE"))
    be_down(engine, HOUR + 3 * SECOND)
    assert dates(engine) == ["13:00"]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("recoverMissedSchedules: ALL", ["13:00", "14:00"]),
        ("recoverMissedSchedules: LAST", ["13:00", "15:00"]),
        ("recoverMissedSchedules: NONE", ["13:00", "16:00"]),
        ("allowConcurrent: true", ["13:00", "14:00", "15:00", "16:00"]),
    ],
)
def test_dates_missed_while_locked(engine, setting, expected):
    engine.deploy(scheduled(f"cron: '0 * * * *', {setting}", "type: Sleep, duration: PT2H30M"))
    engine.pass_time(4 * HOUR)
    assert dates(engine) == expected


def test_stop_after_disables_until_someone_enables(engine):
    engine.deploy(scheduled("cron: '0 * * * *', stopAfter: [FAILED]", "type: Fail"))
    engine.pass_time(3 * HOUR)
    assert steer(engine).disabled
    steer(engine, disabled=False)
    engine.pass_time(HOUR)
    assert dates(engine) == ["13:00", "16:00"]


def test_a_lock_can_be_broken(engine):
    engine.deploy(scheduled("cron: '0 * * * *'", "type: Pause"))
    engine.pass_time(2 * HOUR)
    assert steer(engine).holder == engine.ids("flow")[0]
    steer(engine, unlock=True)
    assert dates(engine) == ["13:00", "14:00"]


def test_a_backfill_goes_first_and_lets_the_schedule_run_while_it_is_paused(engine):
    flow = scheduled(
        "cron: '0 * * * *', lateMaximumDelay: PT3H",
        "type: Sleep, duration: PT25M",
        "inputs: [{id: mode, type: STRING, defaults: live}]",
    )
    engine.deploy(flow)
    steer(
        engine,
        backfill=Backfill(
            start=NOON - 9 * HOUR, end=NOON - 7 * HOUR, inputs={"mode": "past"}, labels={"b": "1"}
        ),
    )
    engine.pass_time(30 * MINUTE)
    steer(engine, pause_backfill=True)
    engine.pass_time(HOUR)
    assert dates(engine) == ["03:00", "04:00", "13:00"]
    steer(engine, pause_backfill=False)
    engine.pass_time(30 * MINUTE)
    assert dates(engine) == ["03:00", "04:00", "13:00", "05:00", "14:00"]
    runs = [engine.get(each) for each in engine.ids("flow")]
    assert [(each["inputs"]["mode"], each.labels.get("b")) for each in runs[2:]] == [
        ("live", None),
        ("past", "1"),
        ("live", None),
    ]


def test_deploys_keep_move_or_remove_the_next_date(engine):
    engine.deploy(scheduled("cron: '0 * * * *'"))
    engine.pass_time(HOUR - 1)
    engine.deploy(scheduled("cron: '0 * * * *'", rest="description: edited"))
    engine.pass_time(MINUTE)
    engine.deploy(scheduled("cron: '30 * * * *'"))
    engine.pass_time(HOUR)
    engine.deploy(scheduled("cron: '30 * * * *'", rest="disabled: true"))
    engine.pass_time(2 * HOUR)
    engine.deploy(scheduled("cron: '30 * * * *'"))
    engine.pass_time(HOUR)
    engine.do(DeleteFlow, namespace="test", flow_id="flow")
    engine.pass_time(DAY)
    assert dates(engine) == ["13:00", "13:30", "16:30"]
    assert list(engine.table("flow")) == ["main:test:flow"]


def test_dates_that_need_the_outside_world_are_refused_at_deploy(engine):
    source = source_of(scheduled("dates: \"{{ kv('dates') }}\""))
    reply = engine.ask(Deploy, namespace="test", flow_id="flow", source=source)
    assert (reply.verdict, engine.table("flow")) == ("invalid", {})


def try_steer(engine, **fields):
    return engine.ask(SteerTrigger, namespace="test", flow_id="flow", trigger_id="tick", **fields)


def test_a_backfill_that_has_ended_is_not_run_again_by_a_repeat(engine):
    engine.deploy(scheduled("cron: '0 * * * *'"))
    request = {"backfill": Backfill(start=NOON - 2 * HOUR), "if_backfill": 0}
    steer(engine, **request)
    engine.settle()
    assert steer(engine).backfill is None
    assert try_steer(engine, **request).verdict == "conflict"
    assert steer(engine, **request | {"if_backfill": 1}).backfills == 2


def test_a_backfill_is_replaced_paused_or_dropped_only_by_one_who_means_that_one(engine):
    engine.deploy(scheduled("cron: '0 * * * *'", "type: Sleep, duration: PT25M"))
    first = steer(engine, backfill=Backfill(start=NOON - DAY)).backfill
    assert "already has a backfill" in try_steer(engine, backfill=Backfill(start=NOON - 2 * DAY)).message

    second = steer(engine, backfill=Backfill(start=NOON - 2 * DAY), if_backfill=first.number).backfill
    for stale in ({"drop_backfill": True}, {"pause_backfill": True}, {"backfill": Backfill(start=0)}):
        assert try_steer(engine, if_backfill=first.number, **stale).verdict == "conflict"
    assert (steer(engine).backfill.start, steer(engine).backfill.paused) == (NOON - 2 * DAY, False)
    assert steer(engine, drop_backfill=True, if_backfill=second.number).backfill is None


@pytest.mark.parametrize(
    ("trigger", "rest", "cause"),
    [
        ("cron: '@hourly'", "disabled: true", "is disabled"),
        ("cron: '@hourly', disabled: true", "", "is disabled"),
        ("cron: '@yearly'", "", "no date in that range"),
    ],
)
def test_a_backfill_that_would_not_run_is_refused(engine, trigger, rest, cause):
    engine.deploy(scheduled(trigger, rest=rest))
    assert cause in try_steer(engine, backfill=Backfill(start=NOON - DAY)).message
    assert steer(engine).backfill is None


FIRST_FRIDAY = "conditions: [{type: DayWeekInMonth, dayOfWeek: FRIDAY, dayInMonth: FIRST}]"


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo"])
def test_a_day_that_the_conditions_reject_is_passed_over_whole(engine, zone):
    engine.deploy(scheduled(f"cron: '* * * * *', timezone: {zone}, {FIRST_FRIDAY}"))
    engine.pass_time(steer(engine).next - NOON)
    [run] = map(engine.get, engine.ids("flow"))
    seen = run["trigger"]["variables"]
    assert (seen["date"][:16], seen["previous"][:16]) == ("2030-02-01T00:00", "2030-01-04T23:59")


@pytest.mark.parametrize(
    "conditions", [FIRST_FRIDAY, "conditions: [{type: Expression, expression: 'false'}]"]
)
def test_a_flows_schedules_share_one_budget(engine, monkeypatch, conditions):
    tried, all_hold = [], Dates._all_hold
    monkeypatch.setattr(Dates, "_all_hold", lambda *given: tried.append(1) or all_hold(*given))
    triggers = ", ".join(f"{{id: t{n}, type: Schedule, cron: '* * * * *', {conditions}}}" for n in range(300))
    engine.deploy(f"{{tasks: [{{id: a, type: Return}}], triggers: [{triggers}]}}")
    assert 0 < len(tried) <= 4000


def test_an_unlock_frees_only_the_lock_that_was_seen(engine):
    engine.deploy(scheduled("cron: '0 * * * *'", "type: Sleep, duration: PT50M"))
    engine.pass_time(HOUR)
    seen = steer(engine).holder
    engine.pass_time(HOUR)
    assert try_steer(engine, unlock=True, if_holder=seen).verdict == "conflict"
    assert steer(engine, unlock=True, if_holder=steer(engine).holder).holder is None
