"""Events, emitted records and a Loop's passes in a flow test."""

ORDER = """
tasks:
  - {id: paid, type: WaitForEvent, name: paid, key: 42, timeout: PT1H}
  - id: out
    type: Emit
    topic: outcomes
    key: a
    value: {sum: "{{ outputs.paid.body.sum }}"}
    headers: {n: 1}
"""
AVRO = f"""{ORDER}
    valueSerializer: AVRO
    serdeProperties: {{schema.registry.url: "{{{{ secret('REGISTRY') }}}}"}}
"""


def test_an_event_in_time_reaches_an_emit_which_needs_no_registry(passes):
    for at, flow in (("PT0S", ORDER), ("PT59M", AVRO)):
        passes(
            f"""
            events: [{{name: paid, key: 42, at: {at}, body: {{sum: 5}}}}]
            expect:
              tasks:
                out: {{properties: {{topic: outcomes, key: a, value: {{sum: 5}}, headers: {{n: "1"}}}}}}
            """,
            flow,
        )


def test_a_late_event_is_too_late_and_an_emit_can_be_made_to_fail(passes):
    late = "events: [{name: paid, key: 42, at: PT61M}]"
    passes(f"{late}\nexpect: {{state: FAILED, tasks: {{paid: FAILED, out: null}}}}", ORDER)
    paid = "events: [{name: paid, key: 42, body: {sum: 5}}]\nstubs: {out: {state: FAILED, error: full}}"
    for flow in (ORDER, AVRO):
        passes(f"{paid}\nexpect: {{state: FAILED, tasks: {{out: {{error: full}}}}}}", flow)


def test_a_wait_that_can_never_end_is_named(fails):
    said = fails("events: [{name: paid, key: 43}]", ORDER.replace(", timeout: PT1H", ""))
    assert "because:  paid waits for the event `paid` with the key `42`" in said


def test_the_tasks_of_a_loop_are_named_by_its_values(passes):
    passes(
        """
        stubs: {"work[a]": {outputs: {n: 1}}, "work[b]": {state: FAILED, error: no good}}
        expect:
          state: FAILED
          tasks: {"each.pass[a]": SUCCESS, "work[a]": {outputs: {n: 1}}, "each.pass[b]": FAILED}
        """,
        "tasks: [{id: each, type: Loop, values: [a, b], tasks: [{id: work, type: test.Echo}]}]",
    )
