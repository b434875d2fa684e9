"""The demands on the order pipeline. The gateway and the topic of outcomes are its witnesses."""

from collections import Counter, defaultdict


def each_order_runs_once(evidence, terms):
    for order in sorted({*terms.orders, *evidence.orders}):
        if (runs := len(evidence.orders.get(order, ()))) != (order in terms.orders):
            yield f"the order {order} had {runs} executions"


def each_order_has_one_outcome(_evidence, terms):
    outcomes = _outcomes(terms)
    for order in sorted({*terms.orders, *outcomes}):
        if len(had := outcomes[order]) != 1 or had[0] not in terms.orders.get(order, ()):
            yield f"the order {order} had the outcomes {had}"


def the_gateway_agrees(_evidence, terms):
    """One charge for each order that was not declined, and one refund for each that says so."""
    booked, outcomes = Counter(terms.bookings), _outcomes(terms)
    for order in sorted(terms.orders):
        owed = {"/charges": "declined" not in outcomes[order], "/refunds": "refunded" in outcomes[order]}
        for path, is_owed in owed.items():
            if booked[path, order] != is_owed:
                yield f"the order {order} has {booked[path, order]} in {path}"


def no_timely_payment_is_refunded(evidence, terms):
    """A payment is in time if the broker took its event before the wait was due."""
    for order in sorted({order for path, order in terms.bookings if path == "/refunds"}):
        dues = (evidence.dues[each] for each in evidence.orders.get(order, ()) if each in evidence.dues)
        if order in evidence.events and any(evidence.events[order] < due for due in dues):
            yield f"the order {order} was paid in time, and refunded"


def each_payment_counts_once(evidence, terms):
    """However often it came, it has either paid its order or is still kept."""
    kept, outcomes = kept_payments(evidence), _outcomes(terms)
    for order in sorted(terms.orders):
        if (counted := kept[order] + outcomes[order].count("paid")) != (order in terms.payments):
            yield f"the payment of {order} counted {counted} times"


DEMANDS = (
    each_order_runs_once,
    each_order_has_one_outcome,
    the_gateway_agrees,
    no_timely_payment_is_refunded,
    each_payment_counts_once,
)


def kept_payments(evidence):
    return Counter(row["event"]["key"] for key, row in evidence.flow_rows.items() if "/event/" in key)


def _outcomes(terms):
    found = defaultdict(list)
    for order, outcome in terms.outcomes:
        found[order].append(outcome)
    return found
