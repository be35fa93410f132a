"""Runs a cluster that shares nothing but MinIO, through kills, a takeover and an outage.

It needs a network of its own, in which every loopback port is free.

usage: s3_check.py HEDDLE FOLDER MINIO
"""

# mypy: disable-error-code="import-untyped, import-not-found"

import gzip
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

ENDPOINT = "http://127.0.0.1:9000"
USER, PASSWORD = "heddle-test", "heddle-test-password"
BUCKET = "looms"
AMS = {"am-0": "127.0.0.1:7400", "am-1": "127.0.0.1:7401"}
WORKERS = ["worker-0", "worker-1"]
LEASE_S = 3
PATIENCE_S = 240
WINDOW_MS = 10_000
BATCH_ROWS = 400_000

BATCH = """
name = "batch"
params = { input = "", output = "" }

[vertex.read]
processor = "stock.pass"
parallelism = 4
input = { path = "${input}" }

[vertex.write]
processor = "stock.pass"
parallelism = 3
from.read = { route = "round-robin" }
output = { path = "${output}", format = "jsonl", overwrite = true }
"""
OWN_KEYS = 's3 = { access_key = "ID", secret_key = "KEY" }'


def require(holds: object, problem: str) -> None:
    if not holds:
        sys.exit(problem)


class Site:
    def __init__(self, heddle: str, folder: Path, minio: str) -> None:
        self.heddle, self.folder = heddle, folder
        inherited = ("AWS_", "MINIO_", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
        for name in [it for it in os.environ if it.upper().startswith(inherited)]:
            del os.environ[name]
        os.environ.update(
            AWS_ACCESS_KEY_ID=USER,
            AWS_SECRET_ACCESS_KEY=PASSWORD,
            AWS_ENDPOINT_URL=ENDPOINT,
            AWS_DEFAULT_REGION="us-east-1",
            AWS_EC2_METADATA_DISABLED="true",
            HEDDLE_SECRET_ID=USER,
            HEDDLE_SECRET_KEY=PASSWORD,
            HEDDLE_AM=",".join(AMS.values()),
            HEDDLE_IDENTITY=str(folder / "keys/admin.pem"),
            MINIO_ROOT_USER=USER,
            MINIO_ROOT_PASSWORD=PASSWORD,
            MINIO_UPDATE="off",
            MINIO_BROWSER="off",
            MINIO_CALLHOME_ENABLE="off",
        )
        self.s3 = boto3.client("s3", config=Config(retries={"max_attempts": 0}))
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        address = ENDPOINT.removeprefix("http://")
        self.commands = {
            "minio": [minio, "server", "disk", "--address", address, "-S", "certs"]
        }
        for name, address in AMS.items():
            line = f"am --identity keys/am.pem --listen {address} --lease {LEASE_S}s"
            line += f" --heartbeat-timeout 5s --store s3://{BUCKET}/store"
            self.commands[name] = [heddle, *line.split()]
        for name in WORKERS:
            line = "worker --identity keys/worker.pem --listen 127.0.0.1:0 --slots 2"
            line += f" --am {os.environ['HEDDLE_AM']} --dir {name}"
            self.commands[name] = [heddle, *line.split()]

    def start(self, name: str) -> None:
        self.kill(name)
        with (self.folder / f"{name}.log").open("ab") as log:
            log.write(b"STARTED\n")
            log.flush()
            self.running[name] = subprocess.Popen(
                self.commands[name], cwd=self.folder, stdout=log, stderr=log
            )

    def kill(self, name: str) -> None:
        if process := self.running.pop(name, None):
            process.kill()
            process.wait()

    def wait_for(self, what: str, is_done: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while True:
            for name in [it for it in AMS if it in self.running]:
                # One that was deposed ends, and its supervisor would start it again.
                if self.running[name].poll() is not None:
                    self.start(name)
            try:
                if is_done():
                    return
            except (BotoCoreError, ClientError):
                pass
            require(time.monotonic() < deadline, f"gave up waiting for {what}")
            time.sleep(0.02)

    def run(self, line: str, code: int = 0) -> str:
        done = subprocess.run(
            [self.heddle, *line.split()],
            cwd=self.folder,
            capture_output=True,
            text=True,
            check=False,
        )
        require(done.returncode == code, f"`heddle {line}` said:\n{done.stderr}")
        return done.stdout.strip() if code == 0 else done.stderr

    def query(self, line: str) -> Any:  # noqa: ANN401
        return json.loads(self.run(f"{line} --json"))

    def leaders(self) -> list[str]:
        logs = {it: (self.folder / f"{it}.log").read_text() for it in AMS}
        return [it for it in AMS if "AM leading" in logs[it].split("STARTED")[-1]]

    def take_over(self) -> None:
        self.wait_for("one leader", lambda: len(self.leaders()) == 1)
        self.start(self.leaders()[0])

    def outage(self) -> None:
        self.kill("minio")
        time.sleep(2 * LEASE_S)
        self.start("minio")
        self.wait_for("MinIO", self.s3.list_buckets)

    def put(self, key: str, body: bytes) -> None:
        self.wait_for(
            key, lambda: self.s3.put_object(Bucket=BUCKET, Key=key, Body=body)
        )

    def keys(self, prefix: str) -> list[str]:
        pages = self.s3.get_paginator("list_objects_v2")
        found = pages.paginate(Bucket=BUCKET, Prefix=prefix).search("Contents[].Key")
        return [key for key in found if key]

    def lines(self, prefix: str) -> list[str]:
        keys = [it for it in self.keys(prefix) if "/_" not in it]
        bodies = (self.s3.get_object(Bucket=BUCKET, Key=it)["Body"] for it in keys)
        return sorted(it for body in bodies for it in body.read().decode().splitlines())

    def uploads(self) -> set[Path]:
        """From MinIO's disk, since it lists only those of a given key."""
        return set(self.folder.glob("disk/.minio.sys/multipart/*/*/xl.meta"))

    def await_new_upload(self) -> None:
        known = self.uploads()
        self.wait_for("an upload", lambda: self.uploads() - known)

    def require_tidy(self, prefix: str) -> None:
        self.wait_for("the uploads to go", lambda: not self.uploads())
        staged = [it for it in self.keys(prefix) if "/_staging" in it]
        require(not staged, f"{staged} are left")


def batch(site: Site) -> None:
    rows = [{"n": str(n), "text": f"{n:080}\n,x"} for n in range(BATCH_ROWS)]
    texts = [f'{row["n"]},"{row["text"]}"\n' for row in rows]
    small = 1_100  # More than one page of a listing.
    for n in range(small):
        site.put(f"in/small/{n} é+%20.csv", f"n,text\n{texts[n]}".encode())
    site.put("in/large.csv", ("n,text\n" + "".join(texts[small:])).encode())
    for empty in ["in/_SUCCESS", "in/empty.csv", "in/folder/"]:
        site.put(empty, b"")
    site.put("out/part-old", b"old\n")
    (site.folder / "batch.toml").write_text(BATCH)

    def submit(source: str, target: str) -> str:
        paths = (
            f"--set input=s3://{BUCKET}/{source} --set output=s3://{BUCKET}/{target}"
        )
        return site.run(f"submit batch.toml --detach {paths}")

    job = submit("in", "out")
    site.await_new_upload()
    for name in WORKERS:
        site.start(name)
    site.take_over()
    site.await_new_upload()
    require("out/part-old" in site.keys("out/"), "the old output went too early")
    site.outage()
    site.wait_for("the marker", lambda: site.keys("out/_SUCCESS"))
    site.run(f"wait {job}")
    expected = sorted(json.dumps(row, separators=(",", ":")) for row in rows)
    require(site.lines("out/") == expected, "the batch job's output is wrong")
    site.require_tidy("out/")

    job = submit("out", "cancelled")
    site.await_new_upload()
    site.run(f"cancel {job}")
    site.run(f"wait {job}", 1)
    site.require_tidy("cancelled/")
    require(not site.keys("cancelled/"), "a cancelled job left objects")


def stream(site: Site) -> None:
    expected: list[str] = []

    def feed(window: int) -> None:
        """Gives a window its bids, which closes the one before."""
        start = window * WINDOW_MS
        bids = [
            {"auction": n % 50, "price": n + window, "ts": start + 2_000 + n}
            for n in range(500)
        ]
        text = "\n".join(json.dumps(bid) for bid in bids).encode()
        site.put(f"bids/{window:03}", gzip.compress(text) if window % 2 else text)
        last = start - WINDOW_MS
        closed = [f"{last}\t{n}\t10\t{450 + n + window - 1}" for n in range(50)]
        expected.extend(closed if window > 1 else [])

    def await_output() -> None:
        site.wait_for(
            "the windows", lambda: len(site.lines("totals/")) >= len(expected)
        )
        require(site.lines("totals/") == sorted(expected), "the totals are wrong")

    example = Path("examples/stream/job.toml").absolute()
    submit = f"submit {example} --detach --set follow=true --set interval=200ms"
    submit += f" --set input=s3://{BUCKET}/bids --set output=s3://{BUCKET}/totals"
    feed(1)
    job = site.run(submit)

    def kill_workers() -> None:
        for name in WORKERS:
            site.start(name)

    faults = [lambda: None, kill_workers, site.take_over, site.outage]
    for window, fault in enumerate(faults, 2):
        feed(window)
        site.wait_for("an upload", lambda: site.uploads() or site.keys("totals/part"))
        fault()
        await_output()
    site.run(f"savepoint create {job} kept")
    site.run(f"cancel {job}")
    site.run(f"wait {job}", 1)
    site.require_tidy("totals/")

    job = site.run(f"{submit} --from kept")
    feed(len(faults) + 2)
    await_output()
    site.run(f"cancel {job}")
    site.run(f"wait {job}", 1)
    site.require_tidy("totals/")
    site.run("savepoint delete kept")
    require(not site.keys("store/savepoints/"), "the savepoint is still there")


def tenant(site: Site) -> None:
    site.run(f"tenant add acme --cluster keys --write s3://{BUCKET}/acme --secret *")
    site.put("acme/in/a.csv", b"n\n1\n")

    def submit(keys: str, source: str, code: int, who: str = "acme") -> str:
        (site.folder / "own.toml").write_text(keys + BATCH)
        paths = (
            f"--set input=s3://{BUCKET}/{source} --set output=s3://{BUCKET}/acme/out"
        )
        return site.run(f"submit own.toml --identity keys/{who}.pem {paths}", code)

    for said, wanted in [
        (submit("", "acme/in", 1), "keys of its own"),
        (submit(OWN_KEYS, "acme-2", 1), "may not read"),
        (submit(OWN_KEYS, "store", 1, "admin"), "no job may use it"),
        (submit("s3.anonymous = true", "acme/in", 1), "credentials"),
    ]:
        require(wanted in said, f"{wanted!r} is not in {said}")
    submit(OWN_KEYS, "acme/in/a.csv", 0)
    require(site.lines("acme/out/") == ['{"n":"1"}'], "the tenant's output is wrong")


def parquet(site: Site) -> None:
    convert = f"submit {Path('examples/convert/job.toml').absolute()}"
    source, middle, target = (f"s3://{BUCKET}/{it}" for it in ["days", "pq", "back"])
    site.put("days/a.csv", b"n,day\n1,a/b\n2,c d\n3,a/b\n")
    settings = "--set format=parquet --set partition_by=day"
    site.run(f"{convert} --set input={source} --set output={middle} {settings}")
    site.run(f"{convert} --set input={middle}/day=a* --set output={target}")
    expected = [f'{{"n":"{n}","day":"a/b"}}' for n in [1, 3]]
    require(site.lines("back/") == expected, f"Parquet gave {site.lines('back/')}")


def main() -> None:
    site = Site(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
    try:
        site.run("cluster init keys")
        site.start("minio")
        site.wait_for("MinIO", lambda: site.s3.create_bucket(Bucket=BUCKET))
        for name in [*AMS, *WORKERS]:
            site.start(name)
        site.wait_for("a leader", site.leaders)
        site.wait_for(
            "the workers", lambda: len(site.query("workers")["workers"]) == len(WORKERS)
        )
        for check in [parquet, tenant, batch, stream]:
            print(f"checking {check.__name__}", file=sys.stderr)
            check(site)
    finally:
        for name in list(site.running):
            site.kill(name)


if __name__ == "__main__":
    main()
