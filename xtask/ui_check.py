"""Drives the web UI in Chromium, against a cluster with two tenants.

usage: ui_check.py HEDDLE REPOSITORY FOLDER

The cluster's files go into FOLDER, and a screenshot of each page into FOLDER/screenshots.
"""

# mypy: disable-error-code="import-not-found"

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

HEDDLE, REPOSITORY, FOLDER = (Path(argument).resolve() for argument in sys.argv[1:4])
PATIENCE_S = 300
TASKS = int(os.environ.get("HEDDLE_UI_TASKS", "300"))
MARKUP = "<img src=x onerror='document.title=1'><script>document.title=1</script>"
PLUGIN = f"plugins.testing = {json.dumps(str(REPOSITORY / 'plugins/testing'))}\n"

LIVE = """
name = "clicks"
stream.interval = "1s"

[vertex.read]
processor = "testing.numbers"
parallelism = 2
config.keys = 1000
input = { initializer = "testing.numbers", config.splits = 2 }

[vertex.count]
processor = "testing.tally"
parallelism = 2
standbys = 1
from.read.route = "hash"

[vertex.score]
processor = "testing.burn"
parallelism = 1
config.rounds = 5000
from.count.route = "hash"
output.path = "acme/scores"
"""

FAILING = f"""
name = "invoices"

[vertex.parse]
processor = "testing.misbehave"
config = {{ how = "panic", message = {json.dumps(MARKUP)} }}
max_attempts = 2
input.path = "globex/in"
output.path = {json.dumps("globex/" + MARKUP.replace("/", ""))}
"""

WIDE = """
name = "reindex"

[vertex.scan]
processor = "testing.generate"
config.keys = 3
input = { initializer = "testing.generate", config = { records = 20, tasks = %d } }

[vertex.merge]
processor = "stock.pass"
parallelism = 8
from.scan.route = "hash"
output.path = "globex/index"
"""


def wait_for(what: str, check: Callable[[], str | None]) -> str:
    deadline = time.monotonic() + PATIENCE_S
    while not (found := check()):
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(0.05)
    return found


def heddle(identity: str, *arguments: str, check: bool = True) -> str:
    command = [str(HEDDLE), *arguments, "--identity", f"keys/{identity}.pem"]
    return subprocess.run(
        command, check=check, stdout=subprocess.PIPE, text=True
    ).stdout.strip()


def serve(stack: ExitStack, name: str, *arguments: str) -> Path:
    log = Path(f"{name}.log")
    with log.open("w") as file:
        process = stack.enter_context(
            subprocess.Popen([HEDDLE, *arguments], stderr=file)
        )
    stack.callback(process.kill)
    return log


def start_cluster(stack: ExitStack) -> None:
    subprocess.run(
        [HEDDLE, "cluster", "init", "keys"], check=True, stdout=subprocess.DEVNULL
    )
    listen = ["--listen", "127.0.0.1:0"]
    flags = ["--identity", "keys/am.pem", "--store", "store", "--http", "0"]
    log = serve(stack, "am", "am", *listen, *flags)
    wait_for("the AM", lambda: "leads" if "AM leading" in log.read_text() else None)
    address = log.read_text().split("AM listening on ")[1].split()[0]
    os.environ["HEDDLE_AM"] = address
    for zone in ["east", "west"]:
        flags = [
            "--identity",
            "keys/worker.pem",
            "--am",
            address,
            "--dir",
            zone,
            "--slots",
            "3",
        ]
        serve(
            stack,
            zone,
            "worker",
            *listen,
            *flags,
            "--zone",
            zone,
            "--host",
            f"{zone}-1",
        )
    for tenant, weight in [("acme", "2"), ("globex", "1")]:
        terms = ["--write", tenant, "--weight", weight, "--slots", "4"]
        terms += ["--tasks", str(max(2 * TASKS, 100_000))]
        heddle("admin", "tenant", "add", tenant, "--cluster", "keys", *terms)


def submit(tenant: str, job: str) -> str:
    Path("job.toml").write_text(PLUGIN + job)
    return heddle(tenant, "submit", "job.toml", "--detach")


def shoot(page: Page, name: str) -> None:
    page.screenshot(path=f"screenshots/{name}.png", full_page=True)


def open_tab(page: Page, name: str) -> None:
    page.get_by_role("button", name=name, exact=True).click()


def check_live_job(page: Page) -> None:
    page.get_by_role("link", name="clicks").click()
    expect(page.locator(".vertex")).to_have_count(3)
    expect(page.locator(".vertex.bottleneck")).to_contain_text("score")
    expect(page.locator(".findings")).to_contain_text(
        "Its back pressure holds count up"
    )
    expect(page.locator(".edge.pressed")).to_have_count(2)
    expect(page.locator(".vertex.bottleneck")).not_to_contain_text(" 0/s in")
    expect(page.locator(".vertex.bottleneck")).to_contain_text("/s in")
    shoot(page, "live")
    open_tab(page, "Checkpoints")
    expect(page.locator(".panel")).to_contain_text("standing by")
    expect(page.locator(".panel .pill.completed").first).to_be_visible()
    page.get_by_role("button", name="Theme").click()
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    shoot(page, "checkpoints-dark")
    page.get_by_role("button", name="Theme").click()


def check_failed_job(page: Page) -> None:
    page.get_by_role("link", name="invoices").click()
    expect(page.locator(".failure .message").first).to_contain_text(MARKUP)
    shoot(page, "failed")
    open_tab(page, "Logs")
    expect(page.locator(".log")).to_contain_text("misbehaving in task 0, attempt 1")
    page.get_by_label("Filter").fill("attempt 0")
    expect(page.locator(".log")).not_to_contain_text("attempt 1")
    open_tab(page, "Attempts")
    expect(page.locator(".panel .pill.failed")).to_have_count(2)
    page.get_by_label("Filter").fill("parse/0.1")
    expect(page.locator(".panel .pill.failed")).to_have_count(1)
    open_tab(page, "Events")
    expect(page.locator(".chain")).to_contain_text("running → stopping")
    page.locator("[data-transition]").last.click()
    expect(page.locator(".chain h3")).to_contain_text("What led to #")
    expect(page.locator("main img, main script")).to_have_count(0)
    expect(page).to_have_title("invoices · Heddle")
    shoot(page, "events")


def check_wide_job(page: Page) -> None:
    page.get_by_role("link", name="reindex").click()
    expect(page.locator("[data-kind=skew]")).to_contain_text("merge/")
    shoot(page, "skew")
    open_tab(page, "Timeline")
    canvas = page.locator("canvas")
    canvas.hover(position={"x": 300, "y": 30})
    expect(page.locator(".tip")).to_contain_text("succeeded on w")
    shoot(page, "timeline")
    page.get_by_role("button", name="Theme").click()
    shoot(page, "timeline-dark")
    page.get_by_role("button", name="Theme").click()
    canvas.hover(position={"x": 300, "y": 30})
    whole = canvas.evaluate("canvas => canvas.toDataURL()")
    page.mouse.wheel(0, -800)
    wait_for(
        "the zoom", lambda: "done" * (canvas.evaluate("it => it.toDataURL()") != whole)
    )
    shoot(page, "timeline-zoomed")


def check_tenants_view(page: Page, foreign: str) -> None:
    page.goto(heddle("acme", "ui"))
    expect(page.locator("#who")).to_have_text("acme · tenant")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="Tenants").click()
    expect(page.locator("tbody tr")).to_contain_text(["acme"])
    expect(page.locator("main")).not_to_contain_text("globex")
    page.evaluate("id => { location.hash = `#/jobs/${id}` }", foreign)
    expect(page.get_by_role("alert")).to_contain_text("there is no job")
    page.get_by_role("link", name="Jobs").click()
    page.get_by_role("link", name="clicks").click()
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="cancel").click()
    expect(page.locator("h1 .pill")).to_have_text("killed")
    page.get_by_role("link", name="Jobs").click()
    heddle("admin", "tenant", "revoke", "acme")
    expect(page.locator("main")).to_contain_text("has been revoked")


def drive(page: Page, failed: str) -> None:
    link = heddle("admin", "ui")
    origin = link.split("/#")[0]
    errors: list[str] = []
    said: list[str] = []
    asked: list[str] = []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda message: said.append(message.text))
    page.on("request", lambda request: asked.append(request.url))
    page.goto(origin)
    expect(page.locator("main")).to_contain_text("Run heddle ui")
    page.goto(link)
    expect(page.locator("tbody tr")).to_have_count(3)
    expect(page).to_have_url(f"{origin}/#/")
    for check in [check_live_job, check_failed_job, check_wide_job]:
        check(page)
        page.get_by_role("link", name="Jobs").click()
    for name, text in [
        ("Jobs", "invoices"),
        ("Workers", "west-1"),
        ("Tenants", "globex"),
    ]:
        page.get_by_role("link", name=name).click()
        expect(page.locator("tbody")).to_contain_text(text)
        shoot(page, name.lower())
    check_tenants_view(page, failed)
    errors += [text for text in said if "Security Policy" in text]
    if trouble := errors + [url for url in asked if not url.startswith(origin)]:
        sys.exit(f"the page had errors, or asked another origin: {trouble}")


def main() -> None:
    chromium = shutil.which("chromium") or sys.exit(
        "install Chromium: apt-get install chromium"
    )
    (FOLDER / "globex/in").mkdir(parents=True)
    os.chdir(FOLDER)
    Path("globex/in/march.txt").write_text(MARKUP + "\n")
    with ExitStack() as stack:
        start_cluster(stack)
        wide = submit("globex", WIDE % TASKS)
        heddle("globex", "wait", wide)
        failed = submit("globex", FAILING)
        heddle("globex", "wait", failed, check=False)
        submit("acme", LIVE)
        quiet = [
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-quic",
        ]
        driver = stack.enter_context(sync_playwright())
        browser = driver.chromium.launch(executable_path=chromium, args=quiet)
        page = browser.new_page(
            viewport={"width": 1280, "height": 720}, color_scheme="light"
        )
        page.set_default_timeout(PATIENCE_S * 1000)
        expect.set_options(timeout=PATIENCE_S * 1000)
        drive(page, failed)


main()
