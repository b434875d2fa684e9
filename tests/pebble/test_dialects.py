"""What the dialect 2.0 adds to templates, and what it changes."""

from streams.pebble import references
from tests.pebble.hosts import WorkerHost
from tests.pebble.tables import VARIABLES, table, verify

SEEN = VARIABLES | {"envs": {"zone": "eu", "blank": ""}, "passes": [{"outputs": {"n": 1}}, {}]}


@table(r"""
    count ?? 1 + 1 => 3
    nothing ?? 'a' | upper => A
    name ?? 'a' | upper => Ada
    1 + 1 isIn [2] => true
    (missing < 1) ?? 'none' => none
    'apple' < 'banana' => true
    '10' < '9' => true
    '10' < 9 => !needs two numbers
    max('a', 'b') => !needs two numbers
    '7' * 2 => 14
    '7' / '2' => 3
    -'0.10' * 3 => -0.3
    '7' + 1 => 71
    'seven' * 2 => !needs two numbers
    nothing | startsWith('a') => false
    '%s has %05.1f%% of %,d' | format(name, 2.25, 1234567) => Ada has 002.3% of 1,234,567
    '%2$s %1$x %<X' | format(255, nothing) => null ff FF
    '%d' | format(name) => !cannot write text
    '%s %s' | format(1) => !no argument
    '%999999999s' | format(1) => !limit
    'order-12' | regexMatch('[0-9]+') => true
    'k=v' | regexExtract('(.)=(.)', 2) => v
    'k=v' | regexExtract('(.)=(.)', 3) => !no group 3
    'a-b' | regexReplace('(a)-', '$1$1') => aab
    dayOfWeek(day) ~ dayOfMonth(day) ~ monthOfYear(day) ~ hourOfDay(day) => SATURDAY9314
    isWeekend('2024-03-09T00:30:00+09:00') => true
    hourOfDay('2024-03-09') => !must have a time of day
    isDayWeekInMonth(day, 'saturday', 'SECOND') => true
    [isLastWorkingDay('2024-03-29'), isLastWorkingDay('2024-03-29', 'FRIDAY,SUNDAY')] => [true,false]
    [isPublicHoliday('2030-01-06', 'DE', 'BY'), isPublicHoliday('2030-01-06', 'DE')] => [true,false]
    env('zone') ~ env('blank', '-') ~ env('none') => eu-
    loopOutputs(passes, 'n') => [1,null]
    secret('KEY', full=true) => {"value":"hush"}
    subflow('a', 'b') => !only the declaration of an input
    1 | json => !Only Kestra 1.3 has `| json`
    read('a', version=1) => !Only Kestra 1.3 has `read(version=)`
    read('a', revision=2) => second
""")
def test_the_new_dialect(source, outcome):
    host = WorkerHost({"KEY": "hush"}, files={(None, "a", 2): "second"}, dialect="2.0")
    verify(source, outcome, SEEN, host)


@table("""
    count ?? 1 + 1 => 4
    'apple' < 'banana' => !needs two numbers
    '7' * 2 => !needs two numbers
    env('zone') => !Only Kestra 2.0 has `env()`
    {% macro env(name) %}own {{ name }}{% endmacro %}{{ env('zone') }} => own zone
""")
def test_the_old_dialect(source, outcome):
    verify(source, outcome, SEEN)


def test_a_job_carries_what_its_own_dialect_reads():
    variables = {"key": "a", "record": {}}
    found = [
        references("{{ record[key ?? 'b' ~ 'c'] }}", variables, WorkerHost(dialect=each)) - {("key",)}
        for each in ("1.3", "2.0")
    ]
    assert found == [{("record", "ac")}, {("record", "a")}]
