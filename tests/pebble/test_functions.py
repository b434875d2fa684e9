import re
from unittest.mock import Mock
from uuid import UUID

import pytest

from streams.pebble import ERROR_LOGS, NeedsWorker, render
from tests.pebble.hosts import NOW, WorkerHost, pure_host
from tests.pebble.tables import table, verify

EXECUTION = {
    "flow": {"namespace": "company.team"},
    "vars": {"first": "{{ vars.second }}!", "second": "{{ 1 + 1 }}", "raw": "{% raw %}{{ a }}{% endraw %}"},
    "taskrun": {"value": "x"},
    "parents": [{"taskrun": {"value": "b"}}, {"outputs": {}}, {"taskrun": {"value": "a"}}],
    "outputs": {"each": {"a": {"b": {"x": {"value": 1}, "y": {"value": 2}}}}},
    "tasks": {"one": {"state": "FAILED"}, "each": {"a": {"state": "FAILED"}, "b": {"state": "SUCCESS"}}},
    ERROR_LOGS: [{"taskId": "one", "message": "broken"}],
}


@table(r"""
    [range(1, 6, 2), range(3, 1, -1), range(1.9, 2.9), range('x', 'z')]
        => [[1,3,5],[3,2,1],[1,2],["x","y","z"]]
    range(1, 2, 0) => !must not be 0
    [max(1, 2.5, 2), min(null, 3, 2), max()] => [2.5,2,null]
    [vars.first, renderOnce(vars.first), render(vars.first, false)]
        => ["{{ vars.second }}!","{{ 1 + 1 }}!","{{ 1 + 1 }}!"]
    [render(vars.first), render(vars.raw)] => ["2!","{{ a }}"]
    {{ render({'{{ 1 }}': [vars.second, 3]}) }} => {"1":["2",3]}
    {% for n in 1..2 %}{{ render('{{ n }}{% set n = 9 %}') }}{{ n }}{% endfor %} => 1122
    {{ render('{{ missing }}') ?? 'fallback' }}
        => !Unable to find `missing` used in the expression `{{ missing }}`
    currentEachOutput(outputs.each).value => 1
    currentEachOutput({}) is null => true
    tasksWithState('failed')
        => [{"state":"FAILED","taskId":"one"},{"state":"FAILED","value":"a","taskId":"each"}]
    errorLogs()[0].message => broken
    {% set own = 1 %}{{ printContext() | keys | sort | join(' ') }}
        => flow outputs own parents taskrun tasks vars
    fetchContext().taskrun => {"value":"x"}
    nanoId(1001) => !from 0 to 1000
    randomInt(2, 1) => !upper is less than lower
""")
def test_pure_functions(source, outcome):
    verify(source, outcome, EXECUTION, pure_host())


@table(r"""
    [secret('PLAIN'), secret('JSON', subkey='user'), secret('JSON', subkey='ports')] => ["s3","ada","[1,2]"]
    secret('JSON', subkey='other') => !Cannot find secret sub-key 'other'
    secret('PLAIN', subkey='user') => !the secret 'PLAIN' is not JSON
    secret('ABSENT') ?? 'fallback' => !no secret ABSENT
    [kv('own'), kv('inherited'), kv('absent', errorOnMissing=false)] => [1,{"a":2},null]
    kv('inherited', 'company.team') => !The key 'inherited' does not exist in the namespace 'company.team'
    [read('a.txt'), read('a.txt', version=1), read('b.txt', 'other')] => ["new","old",""]
    [fileExists('a.txt'), fileExists('b.txt'), fileSize('a.txt'), isFileEmpty('b.txt', 'other')]
        => [true,false,3,true]
    fileSize('b.txt') => !does not exist
""")
def test_functions_that_ask_the_host(source, outcome):
    host = WorkerHost(
        secrets={"PLAIN": "s3", "JSON": '{"user": "ada", "ports": [1, 2]}'},
        pairs={("company.team", "own"): 1, ("company", "own"): 9, ("company", "inherited"): {"a": 2}},
        files={
            ("company.team", "a.txt", None): "new",
            ("company.team", "a.txt", 1): "old",
            ("other", "b.txt", None): "",
        },
    )
    verify(source, outcome, EXECUTION, host)


JSON = "application/json"


@pytest.mark.parametrize(
    ("call", "method", "arguments"),
    [
        ("http('u', 'post', body={'a': 1})", "http", ("u", "POST", None, {"a": 1}, JSON, None, None, JSON)),
        ("encrypt('key', 'text')", "encrypt", ("key", "text")),
        ("decrypt(encrypted='text', key='key')", "decrypt", ("key", "text")),
        ("fileURI('a.txt')", "file_uri", ("a.txt", "company.team")),
        ("randomPort()", "random_port", ()),
    ],
)
def test_the_host_gets_the_arguments(call, method, arguments):
    host = pure_host()
    setattr(host, method, answer := Mock(return_value="answer"))
    assert render("{{ " + call + " }}", EXECUTION, host) == "answer"
    answer.assert_called_once_with(*arguments)


@pytest.mark.parametrize("guard", ["(X) ?? 1", "(X) ??? 1", "(X) is defined", "(X) | default(1)", "1 + (X)"])
@pytest.mark.parametrize(
    "call",
    [
        "secret('a')",
        "kv('a', errorOnMissing=false)",
        "fileExists('a')",
        "1 | jq('.')",
        "render('{{ read(\"a\") }}')",
    ],
)
def test_nothing_swallows_the_need_for_a_worker(guard, call):
    with pytest.raises(NeedsWorker):
        render("{{ " + guard.replace("X", call) + " }}", EXECUTION, pure_host())


def test_random_values_follow_from_the_seed():
    template = "{{ uuid() }} {{ uuid() }} {{ id() }} {{ ksuid() }} {{ nanoId() }} {{ nanoId(4, 'xyz') }}"
    text = render(template, {}, pure_host())
    assert text == render(template, {}, pure_host()) != render(template, {}, pure_host("other"))
    first, second, rest = text.split(" ", 2)
    assert first != second
    assert UUID(first).version == 7
    assert UUID(first).int >> 80 == int(NOW.timestamp() * 1000)
    assert re.fullmatch(r"[0-9A-Za-z]{22} [0-9A-Za-z]{27} [\w-]{21} [xyz]{4}", rest)


def test_random_int_covers_its_range_without_the_upper_bound():
    assert set(render("{% for _ in 1..99 %}{{ randomInt(3, 6) }}{% endfor %}", {}, pure_host())) == set("345")
