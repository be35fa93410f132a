"""Feeds and checks the `kafka` example with a client that shares no code with Heddle's.

usage: kafka_check.py BROKER HEDDLE_RUN_COMMAND...
"""

# kafka-python has no types.
# mypy: disable-error-code="import-untyped, import-not-found"

import json
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import NewTopic
from kafka.partitioner.default import murmur2

PARTITIONS = 3
KEYS = 50
WINDOW_MS = 10_000
START_MS = 1_767_225_600_000
PATIENCE_S = 120

Totals = dict[tuple[bytes, int], tuple[int, int]]


def wait_for(what: str, is_done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not is_done():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(0.05)


class Check:
    def __init__(self, broker: str) -> None:
        self.admin = KafkaAdminClient(bootstrap_servers=broker)
        names = ["readings", "totals"]
        self.admin.create_topics([NewTopic(name, PARTITIONS, 1) for name in names])
        self.producer = KafkaProducer(bootstrap_servers=broker, compression_type="gzip")
        self.consumer = KafkaConsumer(bootstrap_servers=broker)
        totals = [TopicPartition("totals", it) for it in range(PARTITIONS)]
        self.consumer.assign(totals)
        for partition in totals:
            self.consumer.seek(partition, 0)
        self.group = KafkaConsumer(
            bootstrap_servers=broker,
            group_id="heddle.kafka.parse",
            enable_auto_commit=False,
        )
        self.sent = [0] * PARTITIONS
        self.expected: Totals = {}
        self.found: Totals = {}

    def send(
        self, partition: int, time_ms: int, key: bytes, value: bytes | None
    ) -> None:
        self.producer.send(
            "readings", value, key, partition=partition, timestamp_ms=time_ms
        )
        self.sent[partition] += 1

    def fill_window(self, window: int) -> None:
        start = START_MS + 2 * window * WINDOW_MS
        for step in range(WINDOW_MS):
            key, number = b"loom-%d" % (step % KEYS), step * (window + 1) - 70
            self.send(step % PARTITIONS, start + step, key, b"%d" % number)
            count, total = self.expected.get((key, start), (0, 0))
            self.expected[key, start] = (count + 1, total + number)
        # Tombstones count for nothing, but their times close the window.
        for partition in range(PARTITIONS):
            self.send(partition, start + 2 * WINDOW_MS - 1, b"loom-0", None)
        self.producer.flush()

    def has_all_totals(self) -> bool:
        for messages in self.consumer.poll(timeout_ms=100).values():
            for message in messages:
                if (
                    message.partition
                    != (murmur2(message.key) & 0x7FFFFFFF) % PARTITIONS
                ):
                    sys.exit(f"the Java client would put this elsewhere: {message}")
                row = json.loads(message.value)
                place, total = (message.key, row["start"]), (row["count"], row["sum"])
                if self.expected.get(place) != total:
                    sys.exit(f"expected {self.expected.get(place)} in {message}")
                self.found[place] = total
        return self.found == self.expected

    def has_committed_all(self) -> bool:
        partitions = [TopicPartition("readings", it) for it in range(PARTITIONS)]
        return [self.group.committed(it) for it in partitions] == self.sent


@contextmanager
def running(command: list[str]) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def main() -> None:
    check, command = Check(sys.argv[1]), sys.argv[2:]
    check.fill_window(0)
    with running(command):
        wait_for("the first totals", check.has_all_totals)
        wait_for("the group's offsets", check.has_committed_all)
        check.fill_window(1)
    # That run was killed, and this one goes on from its checkpoint.
    with running(command) as heddle:
        check.fill_window(2)
        wait_for("the later totals", check.has_all_totals)
        wait_for("the group's offsets", check.has_committed_all)
        heddle.send_signal(signal.SIGINT)
        if heddle.wait(PATIENCE_S) != 0:
            sys.exit("heddle did not stop cleanly")
    print(f"{sum(check.sent)} messages gave {len(check.found)} right totals")


if __name__ == "__main__":
    main()
