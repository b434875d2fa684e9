"""Seeded random templates that use every operator, tag, filter, test and function.

A production is text in which `<kind>` stands for a random phrase of that kind. Most phrases have the type
that their place needs, so most templates render; now and then one has any type, or lacks its brackets.
"""

import random
import re

VARIABLES = {
    "small": 7,
    "zero": 0,
    "negative": -12,
    "large": 5_000_000_000,
    "ratio": 2.5,
    "word": "Kestra",
    "phrase": "  the quick, brown fox_2 ",
    "accents": "Crème brûlée ß 😀",
    "lines": "one\ntwo\r\nthree\n",
    "blank": "",
    "yes": True,
    "nothing": None,
    "key": "b",
    "numbers": [3, 1, 2, 3],
    "words": ["pear", "apple", "Fig", "apple"],
    "nested": [[1, 2], ["a"], [], None, {"k": 1.5}],
    "record": {"b": {"c": "deep", "list": [10, 20]}, "a": 1, "gone": None, "my-key": "x"},
    "zoned": "2024-03-09T14:05:06.123456789+02:00",
    "template": "{{ word }}-{{ inner }}",
    "inner": "{{ record[key].c }}",
    "guarded": "{% raw %}{{ word }}{% endraw %}",
    "flow": {"id": "sample", "namespace": "company.team", "tenantId": "main"},
    "envs": {"a": "one", "b": ""},
    "passes": [{"outputs": {"a": 1, "b": "x"}}, {"outputs": {"a": [2]}}, {"item": {}}],
    "taskrun": {"value": "inside"},
    "parents": [{"taskrun": {"value": "outside"}}],
    "outputs": {"each": {"outside": {"inside": {"value": 1}, "other": {"value": 2}}}},
    "tasks": {"first": {"state": "SUCCESS"}, "each": {"a": {"state": "FAILED"}, "b": {"state": "SUCCESS"}}},
}


def _each(text):
    return [line.strip() for line in re.split(r" ; |\n", text) if line.strip()]


LEAVES = {
    "whole": _each(
        "0 ; 1 ; 2 ; 3 ; 10 ; 255 ; 7L ; 9007199254740993 ; small ; zero ; negative ; large ; record.a"
    ),
    "decimal": _each("0.0 ; 0.1 ; 1.5 ; 2.675 ; 0.0004 ; 12345678.9 ; 100.0 ; ratio"),
    "text": _each(r"""
        '' ; ' ' ; 'a' ; 'b' ; 'a,b,,c,,' ; "it's" ; 'say \'hi\'' ; 'a\nb' ; "#1" ; '<a href="x">' ; 'true'
        '12' ; 'a b&c=d/e~*' ; 'x: y' ; '- z' ; word ; phrase ; accents ; lines ; blank ; key ; record.b.c
        words[1] ; record['my-key'] ; record[key].c ; guarded ; flow.namespace
    """),
    "boolean": _each("true ; false ; TRUE ; yes"),
    "list": _each("[] ; [1, 2, 3] ; ['b', 'a'] ; numbers ; words ; nested ; record.b.list"),
    "map": _each("{} ; {'a': 1} ; {'a': 'x', 'b': [1.0, null]} ; {1: 'one'} ; record ; record.b ; tasks"),
    "date": _each("""
        zoned ; '2024-02-29' ; '2023-12-31T23:59:59Z' ; '2021-01-03T00:00' ; '2024-03-31T00:30:00+01:00'
        '2024-10-26T02:30:00+02:00[Europe/Paris]' ; '1999-07-04T12:00:00.5-07:00' ; 1378653552 ; 1378653552123
        1378653552123456000 ; '2023-02-30' ; '2024-01-01 10:00:00'
    """),
    "absent": _each(
        "null ; none ; nothing ; missing ; record.gone ; record.missing ; missing.a.b ; numbers[9]"
    ),
    "index": _each("0 ; 1 ; 2 ; 3 ; 5 ; 12 ; -1"),
    "needle": _each("'a' ; ',' ; '' ; ' ' ; 'e' ; 'Kes' ; 'ra' ; 'apple' ; 'b'"),
    "regex": _each(r"""
        ',' ; '' ; '\s+' ; '\s*,\s*' ; '[^a-z]' ; '\d' ; '(\w)(\w)' ; '.' ; '\.' ; '^.' ; '.$' ; 'a|e' ; '\b'
        'a*' ; '(?i)k' ; '\p{Upper}' ; '\p{L}+' ; '[a-z&&[^aeiou]]' ; '(?<=,)' ; '(?m)^' ; '(?m)$' ; '\R'
        '\Qa,\E' ; '(' ; '[\w-]+' ; '(?s).+' ; '(?<first>[a-c])' ; '\W{2}' ; '[' ; '{' ; '$' ; '(p)\1'
        '\x41|\u00e8' ; '(?x) a b'
    """),
    "replacement": _each(r"'' ; '-' ; '<$0>' ; '$1' ; '$2$1' ; '\$' ; '${first}' ; '$' ; '$10'"),
    "numeral": _each("""
        '0' ; '-42' ; '010' ; '0x1F' ; '2147483648' ; '99999999999999999999' ; '1.10' ; '12.3'
        '0.1234567891' ; '1e3' ; '.5' ; '5.' ; '1.5d' ; '7L' ; '1e-7' ; '3.14159265358979323846' ; 'abc' ; ''
        ' 1' ; '+3' ; '08' ; '2f'
    """),
    "numberType": _each("'INT' ; 'LONG' ; 'FLOAT' ; 'DOUBLE' ; 'BIGDECIMAL' ; 'BIGINTEGER' ; 'other'"),
    "numberPattern": _each("""
        '#' ; '#.##' ; '0.00' ; '#,##0.0#' ; '000' ; '.00' ; '#%' ; '0.0E0' ; '##0.##E00' ; '$#,###' ; '0;(0)'
        "'#'0 'units'" ; '¤0.00' ; '#,##,###' ; '0.#.#' ; '' ; '00.###E0'
    """),
    "datePattern": _each("""
        'iso' ; 'iso_milli' ; 'iso_sec' ; 'sql' ; 'sql_milli' ; 'sql_sec' ; 'iso_date_time' ; 'iso_date'
        'iso_time' ; 'iso_local_date' ; 'iso_instant' ; 'iso_local_date_time' ; 'iso_local_time'
        'iso_offset_time' ; 'short' ; 'iso_ordinal_date' ; 'iso_week_date' ; 'iso_zoned_date_time'
        'rfc_1123_date_time' ; 'medium' ; 'long' ; 'full' ; 'yyyy-MM-dd' ; 'yyyyMMddHHmmss' ; 'd/M/yy H:m'
        'EEE, MMM d, yyyy h:mm a' ; 'EEEE dd MMMM uuuu' ; 'YYYY-ww-e' ; "yyyy-MM-dd'T'HH:mm:ssZ"
        'yyyy-DDD kk:mm XXX' ; 'yyyy.MM.dd HH:mm VV' ; 'yyyy-MM-dd[ HH:mm]' ; 'yyyy-MM'
        'yyyy-MM-dd HH:mm:ss z' ; 'yyyy-MM-dd hh:mm' ; 'dd MMM yyyy HH O' ; 'yyyy-MM-ddTHH'
    """),
    "field": _each("""
        G ; GGGG ; u ; yy ; yyyyy ; Y ; w ; ww ; W ; Q ; QQQ ; QQQQ ; M ; MMM ; MMMMM ; LLLL ; d ; D ; DD ; F
        E ; EEEE ; e ; ee ; eee ; c ; a ; B ; h ; KK ; k ; m ; S ; SSSS ; n ; N ; A ; VV ; z ; zzzz ; O ; OOOO
        X ; XX ; x ; xxx ; Z ; ZZZZ ; ZZZZZ ; g ; ppd ; ddd ; - ; '' ; 'at' ; T
    """),
    "zone": _each("""
        'UTC' ; 'Europe/Paris' ; 'America/New_York' ; 'Asia/Kolkata' ; '+02:00' ; '-0330' ; 'Z' ; 'GMT+1'
        'Mars/Base'
    """),
    "locale": _each("'en' ; 'en_US' ; 'en_GB' ; 'fr' ; 'fr_FR' ; 'de_DE' ; 'es' ; 'ja_JP'"),
    "unit": _each("""
        'NANOS' ; 'MILLIS' ; 'SECONDS' ; 'MINUTES' ; 'HOURS' ; 'HALF_DAYS' ; 'DAYS' ; 'WEEKS' ; 'MONTHS'
        'YEARS' ; 'DECADES' ; 'days'
    """),
    "program": _each(
        "'.' ; '.a' ; '.[0]' ; '.[]' ; 'length' ; 'keys' ; 'map(type)' ; '{n: length}' ; '.b.c' ; '('"
    ),
    "wholeFormat": _each("""
        '%d' ; '%05d|%s' ; '%-6d|%8s|' ; '%,d' ; '%+d%%' ; '%x %<o' ; '%04X' ; '%2$s %1$s' ; '%(d %b'
        '% d%n' ; '%s %.3S' ; '%.2d' ; '%s %s %s' ; '%' ; '%q'
    """),
    "decimalFormat": _each("'%f' ; '%.2f' ; '%.0f' ; '%,012.1f' ; '%+.3e' ; '%E' ; '%(8.2f' ; '%d' ; '%s'"),
    "weekday": _each("'MONDAY' ; 'thursday' ; 'Saturday' ; 'SUNDAY' ; 'sunday, thursday' ; '' ; 'DAY'"),
    "position": _each("'FIRST' ; 'second' ; 'THIRD' ; 'FOURTH' ; 'last' ; 'FIFTH'"),
    "country": _each("'FR' ; 'de' ; 'US' ; 'GB' ; 'IT' ; 'ZZ'"),
    "arithmetic": _each("+ ; - ; * ; / ; %"),
    "comparison": _each("== ; != ; < ; > ; <= ; >= ; equals"),
    "test": _each("null ; defined ; empty ; iterable ; map ; even ; odd ; json"),
    "name": _each("x ; y ; word"),
    "prose": ["", "a", " ", " b ", "\n", "\n  c\n", "{ }", "}}", "%", "#"],
    "trim": ["", "", "", "-"],
}
BRANCHES = {
    "whole": _each("""
        <whole> <arithmetic> <whole> ; -<whole> ; +<whole> ; <whole> | abs ; <any> | length
        max(<whole>, <whole>) ; min(<whole>, <number>, <whole>) ; <date> | timestamp
        <date> | timestampMilli(timeZone=<zone>) ; (<text>).length() ; (<text>).indexOf(<needle>)
        (<list>).size ; (<map>).size() ; randomInt(4, 5) ; uuid() | length ; ksuid() | length
        id() | slice(0, 9) | length ; nanoId(<index>) | length ; now() | length ; (<text>).compareTo(<text>)
        currentEachOutput(outputs.each).value
    """),
    "decimal": _each("""
        <number> <arithmetic> <decimal> ; <decimal> <arithmetic> <number> ; -<decimal> ; <decimal> | abs
        <numeral> | number ; <numeral> | number(<numberType>) ; max(<number>, <decimal>)
    """),
    "text": _each("""
        <text> ~ <any> ; <any> ~ <text> ~ <number> ; <text> + <any> ; "a#{<any>}b#{<text>}" ; <text> | upper
        <any> | lower ; <text> | capitalize ; <text> | title ; <text> | trim ; <text> | abbreviate(<index>)
        <text> | slice(<index>, <index>) ; <text> | slice(<index>) ; <text> | slugify ; <text> | nl2br
        <text> | urlencode ; <text> | urlencode | urldecode ; <text> | urldecode ; <any> | base64encode
        <text> | base64encode | base64decode ; <text> | base64decode ; <text> | md5 ; <text> | sha1
        <text> | sha256 ; <text> | sha512 ; <text> | substringBefore(<needle>)
        <text> | substringAfter(<needle>) ; <text> | substringBeforeLast(<needle>)
        <text> | substringAfterLast(separator=<needle>) ; <text> | indent(<index>)
        <text> | nindent(<index>, '.') ; <text> | escapeChar('shell') ; <text> | escapeChar('double')
        <text> | replace({<needle>: <text>}) ; <text> | replace({'a': 'b', 'b': 'c'})
        <text> | replace({<regex>: <replacement>}, regexp=true) ; <list> | join(<needle>) ; <list> | join
        <any> | string ; <any> | toJson ; <any> | json ; <any> | toIon ; <any> | yaml
        <number> | numberFormat ; <number> | numberFormat(<numberPattern>) ; <numeral> | number | className
        <text> | className ; <text> | first | string ; <text> | last ; <date> | date
        <date> | date(<datePattern>, <zone>) ; <date> | date("<field> <field>/<field>", timeZone=<zone>)
        <date> | date('EEEE d MMMM yyyy', locale=<locale>) ; <date> | date("<field> <field>", locale=<locale>)
        <date> | timestampMicro ; <date> | timestampNano(<zone>)
        <date> | date(<datePattern=1>, <zone>) | date(existingFormat=<datePattern=1>) ; render(template)
        renderOnce(template) ; render(<text>, recursive=false) ; render(guarded) ; (<text>).toUpperCase()
        (<text>).replace(<needle>, <text>) ; (<text>).replaceAll(<regex>, <replacement>) ; (<text>).trim()
        (<any>).toString() ; printContext().word ; fetchContext().key
    """),
    "boolean": _each("""
        <number> <comparison> <number> ; <any> == <any> ; <text> != <text> ; <any> <comparison> <any>
        not <boolean> ; not <any> ; <boolean> and <boolean> ; <boolean> or <any> ; <any> is <test>
        <any> is not <test> ; <absent> is defined ; <text> contains <needle> ; <list> contains <any>
        <map> contains <needle> ; <any> isIn <list> ; <needle> isIn <map> ; <text> | startsWith(<needle>)
        <text> | endsWith(<needle>) ; (<text>).isEmpty() ; (<text>).matches(<regex>)
        (<map>).containsKey(<needle>) ; (<list>).empty
    """),
    "list": _each("""
        [<any>, <any>] ; [<text>, <text>, <text>] ; [<decimal>] ; range(<index>, <index>) ; <index>..<index>
        range(<index>, <index>, <index>) ; range('a', 'e', 2) ; <list> + <any> ; <list> - <any>
        <list> | reverse ; <list> | sort ; <list> | rsort ; <list> | distinct ; <list> | flatten
        <list> | chunk(<index>) ; <list> | slice(<index>, <index>) ; <list> | merge(<list>)
        <list> | merge(<map>) ; <list> | keys ; <map> | keys ; <map> | values ; <text> | split(<regex>)
        <text> | split(<regex>, <index>) ; <map> | jq(<program>) ; <list> | jq(<program>)
        <list> | replace({<needle>: 'z'}) ; tasksWithState('success') ; fromIon(<any> | toIon, allRows=true)
        (<map>).entrySet() ; render([template, 1])
    """),
    "map": _each("""
        {'a': <any>} ; {'id': <any>, 'a': <any>, 'b': <any>} ; {<text>: <any>} ; <map> | merge(<map>)
        <map> | escapeChar('single') ; fromJson(<map> | toJson) ; yaml(<map> | yaml) ; fromIon(<map> | toIon)
        render(<map>)
    """),
    "date": _each("""
        <date> | dateAdd(<index>, <unit>) ; <date> | dateAdd(-<index>, <unit>, 'iso_zoned_date_time', <zone>)
    """),
    "any": _each("""
        <absent> ?? <any> ; <any> ?? <any> ; <absent> ??? <any> ; <any> | default(<any>)
        <absent> | default(<any>) ; <boolean> ? <any> : <any> ; <any> ? <any> : <any> ; <list> | first
        <list> | last ; (<list>)[<index>] ; (<map>).a ; (<map>)[<needle>] ; (<map>).get(<needle>)
        json(<text>) ; yaml(<text>) ; fromJson(<numeral>) ; yaml(<numeral>) ; fromIon(<numeral>)
        <whole> <arithmetic> <whole> <arithmetic> <number> <comparison> <whole>
    """),
    "template": _each("""
        {{<trim> <any> <trim>}} ; <template><prose><template> ; <prose>{#<trim> note <trim>#}<prose><template>
        {%<trim> if <boolean> <trim>%}<prose><template>{% endif %} ; {% if <any> %}y{% else %}n{% endif %}
        {% if <boolean> %}a{% elseif <boolean> %}<template>{%<trim> else <trim>%}<prose>{% endif %}
        {% for x in <list> %}{{ loop.index }}{{ loop.last }}:{{ x }}<prose>{% else %}<template>{% endfor %}
        {% for y in <map> %}{{ y.key }}={{ y.value }}{{ y }}{{ loop.revindex }}{{ loop.first }}{% endfor %}
        {% for <name> in <any> %}<template>{% endfor %}
        {% set <name> = <any> %}<template>{{ <name> ?? 'unset' }}
        {% for x in [1, 2] %}{% set <name> = x %}<template>{% endfor %}{{ <name> ?? 'unset' }}
        {% filter upper | trim %}<prose><template>{% endfilter %}
        {% verbatim <trim>%}<prose>{{ a }} {%<trim> endverbatim %}
        {% macro m(x, y=<whole>) %}{{ [x, y] }}{{ word ?? '' }}{% endmacro %}{{ m(<any>) }}
        {% macro m(x, y) %}{{ x }}/{{ y }}{% endmacro %}{{ m(y=<any>) }}
        {% block part %}{{ <any> }}{% endblock %}{{ block('part') }}
        <prose>{% raw %}{{ a }}{% endraw %}<template>
    """),
}
# What the dialect 2.0 adds. The operators are written without brackets, so that their precedence shows.
NEW_BRANCHES = {
    "whole": _each("""
        dayOfMonth(<date>) ; monthOfYear(<date>) ; hourOfDay(<date>)
        <absent> ?? <whole> <arithmetic> <whole>
        <whole> ??? <whole> <arithmetic> <whole> ; <whole> <arithmetic> <absent> ?? <whole>
    """),
    "text": _each("""
        <wholeFormat> | format(<whole>, <any>) ; <decimalFormat> | format(<decimal>) ; <text> | format(<any>)
        dayOfWeek(<date>) ; dayOfWeek(<any>) ; <any> | regexReplace(<regex>, <replacement>)
        <text> | regexExtract(<regex>) ; <any> | regexExtract(<regex>, <index>) ; env(<needle>, <text>)
        <text> ?? <text> | upper ; <absent> ?? <text> ~ <text> ; <text> ~ <absent> ?? <text>
    """),
    "boolean": _each("""
        <text> <comparison> <text> ; <date> <comparison> <date> ; isWeekend(<date>)
        <any> | regexMatch(<regex>)
        isDayWeekInMonth(<date>, <weekday>, <position>) ; isLastWorkingDay(<date>)
        isLastWorkingDay(<date>, <weekday>) ; isPublicHoliday(<date>, <country>) ; <text> ~ <text> isIn <list>
        <absent> ?? <any> <comparison> <any> ; <any> <comparison> <absent> ?? <any> ; not <any> isIn <list>
        <whole> + 1 isIn <list> == <boolean> ; <absent> ?? <any> is <test> ; <any> | startsWith(<any>)
    """),
    "decimal": _each("<numeral> <arithmetic> <number> ; <number> <arithmetic> <numeral> ; -<numeral>"),
    "list": _each("loopOutputs(passes, <needle>) ; loopOutputs(<list>, 'a') ; <absent> ?? <index>..<index>"),
    "any": _each("env(<any>) ; env(name=<needle>, default=<any>)"),
}
_TYPES = ("whole", "decimal", "text", "boolean", "list", "map")
_SLOT = re.compile(rf"<({'|'.join([*LEAVES, *BRANCHES, 'number'])})(=1)?>")


class Generator:
    def __init__(self, seed, dialect="1.3"):
        self.random = random.Random(seed)
        added = NEW_BRANCHES if dialect == "2.0" else {}
        self.branches = {kind: phrases + added.get(kind, []) for kind, phrases in BRANCHES.items()}
        self.parts = []

    def template(self):
        """A template. `parts` then holds smaller templates for what is in it, innermost first."""
        self.parts = []
        if self.random.random() < 0.25:
            return self.phrase("template", 3)
        return "{{ " + self.expand("any", self.random.randint(1, 3)) + " }}"

    def expand(self, kind, depth):
        if kind == "number":
            kind = self.random.choice(("whole", "decimal"))
        elif kind == "any" and (depth <= 0 or self.random.random() < 0.85):
            kind = self.random.choices((*_TYPES, "absent"), (3, 2, 9, 3, 4, 2, 1))[0]
        if kind == "template" and depth <= 0:
            return "{{ " + self.expand("any", 0) + " }}"
        if kind not in BRANCHES or depth <= 0:
            return self.random.choice(LEAVES[kind])
        repeated = {}

        def fill(slot):
            phrase = self.phrase(slot[1], depth - self.random.choice((1, 1, 2)))
            return repeated.setdefault(slot[0], phrase) if slot[2] else phrase

        text = _SLOT.sub(fill, self.random.choice(self.branches[kind]))
        self.parts.append(text if kind == "template" else "{{ " + text + " }}")
        return text

    def phrase(self, kind, depth):
        if kind in _TYPES and self.random.random() < 0.04:
            kind = "any"
        before = len(self.parts)
        text = self.expand(kind, depth)
        compound = len(self.parts) > before and kind != "template"
        return f"({text})" if compound and self.random.random() < 0.8 else text
