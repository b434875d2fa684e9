"""Open-loop load on Headrace: a start is due by the clock, whatever has become of those before it."""

import time
from contextlib import closing

from tests.benchmarks.speed.endings import Endings
from tests.benchmarks.speed.rounds import WrongResult, round_of
from tests.benchmarks.speed.senders import TopicSender
from tests.benchmarks.speed.usage import CpuMeter
from tests.support.waiting import PATIENCE_SECONDS

# Starts that are due closer together than this are sent together. Their latency includes the wait.
TICK_SECONDS = 0.01
SAMPLE_SECONDS = 0.2


def offer(deployment, workload, rate, count, *, by=TopicSender):
    """One round, which is over when history has all of it. Raises unless every result is right."""
    with closing(by(deployment, workload, count)) as sender, closing(Endings(deployment)) as endings:
        before, indexed = deployment.indexed("SUCCESS"), []
        meter, own_cpu, began = CpuMeter(deployment.pids), time.process_time(), time.monotonic()
        for now in drive(deployment, sender, endings, rate, count, began):
            indexed.append((now, deployment.indexed("SUCCESS") - before))
        deployment.await_history()
        seconds, own_cpu, cpu = time.monotonic() - began, time.process_time() - own_cpu, meter.seconds()

        serials = {execution_id: serial for serial, execution_id in enumerate(sender.ids())}
        if serials.keys() != endings.seen.keys():
            raise WrongResult("The executions that ended are not those that were started")
        endings.check(workload, serials)
        if (in_history := deployment.indexed("SUCCESS") - before) != count:
            raise WrongResult(f"History has {in_history} of {count} executions")
    ends = [endings.seen[execution_id][0] - began for execution_id in serials]
    return round_of(by.engine, workload.name, rate, ends, seconds, cpu, indexed=indexed, load_cpu=own_cpu)


def drive(deployment, sender, endings, rate, count, began):
    """Until all have ended. A few times a second it yields the time since `began`."""
    sampled_at, progress, progress_at = 0, 0, 0
    while len(endings.seen) < count:
        now = time.monotonic() - began
        sender.send(due := min(count, int(now * rate) + 1))
        if rate * TICK_SECONDS > 1:
            time.sleep(max(0, began + now + TICK_SECONDS - time.monotonic()))
            endings.poll(0)
        else:
            next_due = began + due / rate - time.monotonic() if due < count else SAMPLE_SECONDS
            endings.poll(min(max(0, next_due), SAMPLE_SECONDS))
        if now > sampled_at + SAMPLE_SECONDS:
            deployment.pause(0)
            yield (sampled_at := time.monotonic() - began)
        if len(endings.seen) > progress:
            progress, progress_at = len(endings.seen), now
        elif now > progress_at + PATIENCE_SECONDS:
            raise WrongResult(f"Only {progress} of {count} executions ended")
