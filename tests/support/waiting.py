import time

PATIENCE_SECONDS = 90


def until(condition, step=lambda: time.sleep(0.02), seconds=PATIENCE_SECONDS):
    """Repeats `step` until the condition gives something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        step()
    return result


def read_all(log, topic):
    """Every committed record that the topic holds now."""
    ends = log.ends(topic, range(log.partitions(topic)))
    reader = log.reader(topic, dict.fromkeys(ends))
    records = []
    until(
        lambda: all(reader.positions[partition] >= end for partition, end in ends.items()),
        lambda: records.extend(reader.poll(0.05)),
    )
    reader.close()
    return records
