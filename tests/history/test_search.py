"""Every filter and sort, on both databases."""

import time
from contextlib import closing

import pytest

from streams.engine.records.rows import Origin
from streams.history import BadQuery, Filter, History
from streams.history.filters import RANGES_MAX
from tests.support.journal import START, head, line, run, write

HOSTILE = "a\0b \ufdd0\ufdd2 %_\\'; DROP TABLE logs; -- \U0001f30a"
CHILD = Origin(id="call", type="Subflow", variables={"executionId": "a"})
NOW = int(time.time() * 1000)


@pytest.fixture(scope="module")
def history(new_url):
    with closing(History(new_url())) as history:
        history.migrate()
        executions = [
            head(
                "a", "SUCCESS", START, 500, namespace="shop", flow_id="load", labels={"env": "prod", "t": "x"}
            ),
            head("b", "FAILED", START + 1000, 9000, namespace="shop.eu", flow_id="load_all", trigger=CHILD),
            head("c", "RUNNING", START + 2000, namespace="shop-old", flow_id="Report", labels={"env": "dev"}),
            head(
                "d", "SUCCESS", NOW, 100, namespace="system", flow_id="purge", labels={HOSTILE: HOSTILE * 99}
            ),
            head("z", tenant="other", namespace="shop", labels={"env": "prod"}),
            run("a", "second", 2) | run("a", "top", 1) | {"a/v/top#0": b"{}"},
        ]
        write(history, executions)
        lines = [
            line("a", 1, "Loaded 100% of it", namespace="shop", task_id="top", task_run_id="ar1"),
            line(
                "a",
                2,
                "retrying",
                namespace="shop",
                task_id="top",
                task_run_id="ar1",
                attempt=1,
                level="WARN",
            ),
            line("a", 3, "detail", namespace="shop", level="DEBUG"),
            line("b", 4, HOSTILE, flow_id="load_all", level="ERROR", task_id="other"),
            line("z", 5, "theirs", tenant="other"),
        ]
        write(history, lines)
        yield history


def ids(page):
    return "".join(each.head.id for each in page.results)


@pytest.mark.parametrize(
    ("field", "operation", "value", "expected"),
    [
        ("q", "EQUALS", "SHOP load", "ab"),
        ("q", "EQUALS", "_", "b"),
        ("q", "EQUALS", " ", "abcd"),
        ("q", "NOT_EQUALS", "report", "abd"),
        ("q", "EQUALS", HOSTILE, ""),
        ("id", "IN", "a,d,z", "ad"),
        ("namespace", "EQUALS", "shop", "a"),
        ("namespace", "EQUALS", HOSTILE, ""),
        ("namespace", "NOT_EQUALS", "shop", "bcd"),
        ("namespace", "PREFIX", "shop", "ab"),
        ("namespace", "PREFIX", "sho", ""),
        ("namespace", "STARTS_WITH", "shop", "abc"),
        ("namespace", "ENDS_WITH", ".eu", "b"),
        ("namespace", "CONTAINS", "%", ""),
        ("namespace", "IN", ["shop", "system"], "ad"),
        ("namespace", "NOT_IN", "shop,system", "bc"),
        ("namespace", "REGEX", r"^shop\W", "bc"),
        ("flowId", "EQUALS", ["load"], "a"),
        ("flowId", "CONTAINS", "r", "cd"),
        ("flowId", "CONTAINS", "R", "c"),
        ("flowId", "REGEX", "nothing", ""),
        ("scope", "EQUALS", "SYSTEM", "d"),
        ("scope", "EQUALS", "USER", "abc"),
        ("scope", "NOT_EQUALS", "USER", "d"),
        ("kind", "EQUALS", "NORMAL", "abcd"),
        ("kind", "IN", "TEST,PLAYGROUND", ""),
        ("state", "EQUALS", "SUCCESS", "ad"),
        ("state", "IN", "FAILED,RUNNING", "bc"),
        ("state", "NOT_IN", ["SUCCESS", "FAILED"], "c"),
        ("labels", "EQUALS", {"env": "prod"}, "a"),
        ("labels", "EQUALS", {"env": "dev", "t": "x"}, ""),
        ("labels", "EQUALS", ["env:prod", "t:x"], "a"),
        ("labels", "EQUALS", {HOSTILE: HOSTILE * 99}, "d"),
        ("labels", "EQUALS", {"nv": "prod"}, ""),
        ("labels", "EQUALS", {"env": "pro"}, ""),
        ("labels", "NOT_EQUALS", {"env": "prod"}, "bcd"),
        ("labels", "IN", {"env": "dev", "t": "x"}, "ac"),
        ("labels", "NOT_IN", ["env:dev", "env:prod"], "bd"),
        ("labels", "CONTAINS", "ro", "a"),
        ("labels", "CONTAINS", "envprod", ""),
        ("labels", "CONTAINS", "a\0b", "d"),
        ("startDate", "GREATER_THAN_OR_EQUAL_TO", "2023-11-14T22:13:21Z", "bcd"),
        ("startDate", "GREATER_THAN", "2023-11-14T23:13:21+01:00", "cd"),
        ("startDate", "EQUALS", "2023-11-14T22:13:21", "b"),
        ("startDate", "NOT_EQUALS", "2023-11-14T22:13:21Z", "acd"),
        ("endDate", "LESS_THAN_OR_EQUAL_TO", "2023-11-14T22:13:21Z", "ab"),
        ("endDate", "LESS_THAN", "2023-11-14T22:13:21Z", "a"),
        ("timeRange", "EQUALS", "P7D", "d"),
        ("triggerExecutionId", "EQUALS", "a", "b"),
        ("triggerExecutionId", "NOT_EQUALS", "a", "acd"),
        ("childFilter", "EQUALS", "CHILD", "b"),
        ("childFilter", "EQUALS", "MAIN", "acd"),
        ("childFilter", "NOT_EQUALS", "MAIN", "b"),
    ],
    ids=lambda value: ascii(value)[:24],
)
@pytest.mark.parametrize("few", [0, 100], ids=["common", "rare"])
def test_a_filter_finds_and_counts_the_tenants_executions(
    history, monkeypatch, few, field, operation, value, expected
):
    for module in ("filters", "reading"):
        monkeypatch.setattr(f"streams.history.{module}.FEW", few)
    filters = [Filter(field, operation, value)]
    page = history.search("main", filters, "id:asc")
    assert (ids(page), page.total) == (expected, len(expected))
    assert "".join(history.ids("main", filters, 2)) == expected[::-1][:2]


def test_text_finds_an_execution_by_the_start_of_its_id(history):
    write(history, [head("nightly7x", tenant="third"), head("b2", tenant="third", flow_id="nightly7")], 100)
    for text, total in (("nightly7", 2), ("nightly7x", 1), ("ightly7x", 0)):
        page = history.search("third", [Filter("q", "EQUALS", text)])
        assert len(page.results) == page.total == total


def test_filters_must_all_hold(history):
    filters = [Filter("namespace", "PREFIX", "shop"), Filter("state", "EQUALS", "SUCCESS")]
    assert ids(history.search("main", filters)) == "a"


@pytest.mark.parametrize(
    ("sort", "expected"),
    [
        (None, "dcba"),
        ("state.startDate:asc", "abcd"),
        ("state.endDate:desc", "dbac"),
        ("state.endDate:ASC", "abdc"),
        ("state.duration:desc", "badc"),
        ("namespace:asc", "acbd"),
        ("flowId:asc", "cabd"),
        (["state.current:desc", "id:asc"], "adcb"),
    ],
)
def test_a_sort_holds_across_pages(history, sort, expected):
    pages = [history.search("main", [], sort, page, 3) for page in (1, 2, 3, 10**30)]
    assert [(ids(page), page.total) for page in pages] == [
        (expected[:3], 4),
        (expected[3:], 4),
        ("", 4),
        ("", 4),
    ]


@pytest.mark.parametrize(
    ("field", "operation", "value"),
    [
        ("colour", "EQUALS", "x"),
        ("level", "EQUALS", "INFO"),
        ("state", "PREFIX", "SUCCESS"),
        ("state", "EQUALS", "DONE"),
        ("namespace", "EQUALS", {"a": "b"}),
        ("namespace", "EQUALS", "\ud800"),
        ("namespace", "EQUALS", "x" * 5000),
        ("namespace", "IN", "x," * 300),
        ("namespace", "REGEX", "("),
        ("namespace", "REGEX", "((a{999}){999}){999}"),
        ("labels", "EQUALS", "no colon"),
        ("startDate", "LESS_THAN", "yesterday"),
        ("timeRange", "EQUALS", "P99999999999D"),
        ("childFilter", "EQUALS", "BOTH"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_a_bad_filter_is_refused_by_name(history, field, operation, value):
    with pytest.raises(BadQuery, match=field):
        history.search("main", [Filter(field, operation, value)])


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"sort": "id; --:asc"}, "id; --"),
        ({"sort": "id"}, "'id'"),
        ({"page": 0}, "page"),
        ({"size": -1}, "size"),
    ],
)
def test_a_bad_sort_or_page_is_refused_by_name(history, arguments, named):
    with pytest.raises(BadQuery, match=named):
        history.search("main", **arguments)


def test_the_largest_search_runs_and_a_larger_one_is_refused(history):
    words, pairs = " ".join("x" * 10), {str(number): "x" for number in range(10)}
    assert history.search_logs("main", [Filter("q", "EQUALS", words)] * 20).total == 0
    assert history.search("main", [Filter("labels", "NOT_EQUALS", pairs)] * 20).total == 4
    with pytest.raises(BadQuery, match="at most 20 filters"):
        history.search("main", [Filter("q", "EQUALS", "x")] * 21)
    with pytest.raises(BadQuery, match="at most 10"):
        history.search("main", [Filter("q", "EQUALS", words + " x")])


def test_an_execution_comes_with_its_task_runs_in_order(history):
    assert [each.task_id for each in history.execution("main", "a").runs] == ["top", "second"]
    assert history.search("main", sort="id:asc").results[0] == history.execution("main", "a")
    assert history.search("main", sort="id:asc", with_runs=False).results[0] == (
        history.head("main", "a"),
        [],
    )
    assert sorted(history.rows("main", "a")) == ["a", "a/r/second", "a/r/top", "a/v/top#0"]


@pytest.mark.parametrize(("tenant", "name"), [("other", "a"), ("main", "z"), (HOSTILE, HOSTILE)], ids=ascii)
def test_no_tenant_sees_anothers(history, tenant, name):
    assert history.execution(tenant, name) is history.head(tenant, name) is None
    assert (history.rows(tenant, name), history.logs(tenant, name)) == ({}, [])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [1, 2, 3]),
        ({"min_level": "INFO"}, [1, 2]),
        ({"task_id": "top"}, [1, 2]),
        ({"task_run_id": "ar1", "attempt": 0}, [1]),
        ({"limit": 2}, [1, 2]),
    ],
)
def test_an_executions_log_is_narrowed(history, options, expected):
    assert [each.line.line for each in history.logs("main", "a", **options)] == expected


def test_a_line_comes_back_as_it_was(history):
    [found] = history.logs("main", "b")
    assert found.line == line("b", 4, HOSTILE, flow_id="load_all", level="ERROR", task_id="other")


@pytest.mark.parametrize(
    ("field", "operation", "value", "expected"),
    [
        ("q", "EQUALS", "loaded 100%", [1]),
        ("q", "EQUALS", "a\0b", [4]),
        ("q", "NOT_EQUALS", "top", [4, 3]),
        ("level", "EQUALS", "WARN", [4, 2]),
        ("level", "NOT_EQUALS", "WARN", [3, 1]),
        ("namespace", "PREFIX", "shop", [3, 2, 1]),
        ("flowId", "REGEX", "_all$", [4]),
        ("executionId", "IN", "b,z", [4]),
        ("taskId", "NOT_EQUALS", "top", [4, 3]),
        ("taskRunId", "EQUALS", "ar1", [2, 1]),
        ("triggerId", "EQUALS", "daily", []),
        ("startDate", "GREATER_THAN", "2023-11-14T22:13:20.002Z", [4, 3]),
        ("timeRange", "EQUALS", "PT1H", []),
    ],
    ids=ascii,
)
def test_a_filter_finds_and_counts_log_lines(history, field, operation, value, expected):
    page = history.search_logs("main", [Filter(field, operation, value)])
    assert ([each.line for each in page.results], page.total) == (expected, len(expected))


def test_log_lines_are_sorted_and_paged(history):
    assert [each.line for each in history.search_logs("main", [], "timestamp:asc", 2, 3).results] == [4]


@pytest.mark.parametrize("more", [0, RANGES_MAX])
@pytest.mark.parametrize(
    ("others", "expected"),
    [([], "ba"), ([Filter("state", "EQUALS", "SUCCESS")], "a"), ([Filter("id", "IN", "b,c")], "b")],
)
def test_a_search_keeps_within_few_namespaces_or_many(history, more, others, expected):
    within = Filter("namespace", "WITHIN", frozenset(["shop", *(f"sys{n}" for n in range(more))]))
    found = history.search("main", [within, *others])
    assert (ids(found), found.total, type(found.total)) == (expected, len(expected), int)
