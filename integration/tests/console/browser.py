"""The console as a user sees it. Each test leaves screenshots in target/tmp/console."""

import os
import re
import shutil
import subprocess
import threading
import unittest
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

from confluent_kafka import Consumer, TopicPartition
from playwright.sync_api import expect, sync_playwright

PATIENCE_S = 30
URL = os.environ["HTTP_URL"]
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
expect.set_options(timeout=PATIENCE_S * 1000)


def command(*arguments, url=None):
    return [os.environ["GEMINGA"], *arguments, "--url", url or os.environ["NATIVE_URL"]]


def geminga(*arguments, url=None, stdin=b""):
    subprocess.run(command(*arguments, url=url), input=stdin, check=True, timeout=PATIENCE_S)


@contextmanager
def running(*arguments, stdin=subprocess.DEVNULL):
    with subprocess.Popen(command(*arguments), stdin=stdin, stdout=subprocess.DEVNULL, bufsize=0) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def publishing(topic):
    """About 500 messages a second."""
    with running("produce", topic, stdin=subprocess.PIPE) as producer:
        done = threading.Event()

        def feed():
            while not done.wait(0.05):
                producer.stdin.write(b"an order\n" * 25)

        thread = threading.Thread(target=feed)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()


class Browser(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        playwright = cls.enterClassContext(sync_playwright())
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        cls.browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[only_loopback, "--no-proxy-server"]
        )

    def setUp(self):
        self.page = self.enterContext(self.browser.new_page(viewport={"width": 1180, "height": 600}))
        faults = []
        self.page.on("pageerror", faults.append)
        self.page.on("dialog", faults.append)
        self.page.on("request", lambda request: request.url.startswith(URL) or faults.append(request.url))
        self.page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        self.addCleanup(lambda: self.assertEqual(faults, []))

    def open(self, page, **parameters):
        self.page.goto(f"{URL}/#{page}?{urlencode(parameters)}")

    def cells(self, card, row):
        section = self.page.locator("section", has=self.page.get_by_role("heading", name=card, exact=True))
        return (section if card else self.page).locator("tr", has_text=row).locator("td")

    def shoot(self, name):
        self.page.screenshot(path=Path(os.environ["SCREENSHOTS"], f"{name}.png"), full_page=True)


class Regions(Browser):
    def test_a_paused_link_of_another_region_shows_its_lag_until_it_is_resumed(self):
        eu = os.environ["EU_URL"]
        self.page.goto(URL)
        expect(self.page.locator("[data-region]")).to_have_count(3)
        expect(self.page.locator(".link.good")).to_have_count(6)
        geminga("geo", "pause", "ap", url=eu)
        geminga("produce", "orders", url=eu, stdin=b"an order\n" * 1200)
        arrow = self.page.locator("[data-link='eu ap']")
        expect(arrow).to_contain_text("paused · 1.2K behind")
        expect(self.page.locator("[data-link='eu us']")).to_have_text("level")
        expect(self.cells("Topics furthest behind", "eu → ap").nth(2)).to_have_text("1,200")
        self.shoot("regions")
        geminga("geo", "resume", "ap", url=eu)
        expect(arrow).to_have_text("level")


class Details(Browser):
    def test_long_names_fit_and_the_link_that_is_held_up_stands_out(self):
        names = ["eu-central-1", "northamerica-northeast1", "australiasoutheast", "us-east-1", "me"]
        lag = dict.fromkeys(["messages", "bytes", "oldest_ms", "ack_lag_ms", "gap_messages"], 0)

        def region(name):
            links = [{**lag, "region": to, "state": "up", "topics": []} for to in names if to != name]
            if name == "us-east-1":
                links[-1].update(state="paused", stuck="it is paused")
            return {"name": name, "answered": True, "problems": [], "links": links}

        report = {"here": names[1], "regions": [region(name) for name in names], "homes": []}
        self.page.route("**/api/regions?*", lambda route: route.fulfill(json=report))
        self.page.goto(URL)
        expect(self.page.locator(".link.good")).to_have_count(19)
        expect(self.page.locator(".link text:visible")).to_have_text(["paused · level"])
        expect(self.page.locator("tbody tr").first).to_contain_text("us-east-1 → me")
        spare = "all => all.map(name => name.previousSibling.getBBox().width - name.getBBox().width)"
        self.assertGreater(min(self.page.eval_on_selector_all(".map .name", spare)), 0)
        self.shoot("many-regions")

    def test_a_group_has_its_lag_and_no_count_of_consumers(self):
        geminga("produce", "grouped", stdin=b"a\nb\nc\n")
        member = Consumer({"bootstrap.servers": os.environ["KAFKA_URL"], "group.id": "billing"})
        self.addCleanup(member.close)
        member.commit(offsets=[TopicPartition("grouped", 0, 1)], asynchronous=False)
        self.open("topic", name="grouped")
        billing = self.cells("Subscriptions", "billing")
        expect(billing.nth(2)).to_have_text("2")
        expect(billing.nth(6)).to_have_text("\N{EN DASH}")

    def test_a_refresh_does_not_take_a_link_from_under_a_click(self):
        geminga("produce", "clicked", stdin=b"a\n")
        self.open("topics")
        self.page.get_by_role("link", name="clicked").hover()

        def press_and_answer(route):
            self.page.mouse.down()
            pressed.append(route.request)
            route.continue_()

        pressed = []
        self.page.route("**/api/topics?*", press_and_answer, times=1)
        self.page.wait_for_event("requestfinished", lambda request: request in pressed)
        self.page.evaluate("new Promise(drawn => requestIdleCallback(drawn))")
        self.page.mouse.up()
        expect(self.page.get_by_role("heading", name="public/default/clicked")).to_be_visible()


class Pages(Browser):
    def test_a_busy_topic_has_rates_charts_backlogs_and_consumers(self):
        geminga("topic", "create", "orders", "--partitions", "3")
        geminga("subscription", "create", "orders", "audit")
        some = re.compile(r"[1-9]")
        with publishing("orders"), running("consume", "orders", "-s", "billing", "--type", "shared"):
            self.open("topics")
            expect(self.cells("", "orders").nth(2)).to_have_text(some)
            expect(self.page.locator(".spark polyline").first).to_have_attribute("points", re.compile(" "))
            self.shoot("topics")
            self.page.get_by_role("link", name="orders").click()
            billing, audit = self.cells("Subscriptions", "billing"), self.cells("Subscriptions", "audit")
            expect(billing.nth(5)).to_have_text(some)
            expect(billing.nth(6)).to_have_text("1")
            expect(audit.nth(2)).to_have_text(some)
            expect(audit.nth(5)).to_have_text("0/s")
            expect(self.cells("Consumers", "billing").nth(2)).to_have_text("3")
            expect(self.page.locator(".chart polyline").first).to_have_attribute("points", re.compile(" .* "))
            self.shoot("topic")

    def test_topics_come_a_page_at_a_time_and_by_namespace(self):
        geminga("namespace", "create", "public/many")
        for number in range(21):
            geminga("topic", "create", f"public/many/t{number:02}")
        self.open("topics")
        self.page.get_by_label("Namespace").select_option("public/many")
        expect(self.page.locator("tbody tr")).to_have_count(20)
        self.page.get_by_role("link", name="Next page").click()
        expect(self.page.locator("tbody a")).to_have_text(["t20"])

    def test_nodes_are_listed(self):
        self.open("nodes")
        expect(self.cells("Brokers", os.environ["NATIVE_URL"])).to_have_count(2)
        expect(self.page.locator(".badge.good")).to_have_text(["up"])
        self.shoot("nodes")

    def test_the_actor_tree_grows_and_keeps_a_branch_as_the_user_left_it(self):
        self.open("actors")
        storage = self.page.locator("details", has=self.page.locator("> summary > b", has_text="storage"))
        expect(storage).to_contain_text("scrubber")
        storage.locator("> summary").click()
        geminga("produce", "newcomer", stdin=b"hello\n")
        expect(self.page.locator("summary", has_text="newcomer").first).to_be_visible()
        expect(storage).not_to_have_attribute("open", "")
        self.shoot("actors")

    def test_a_missing_topic_is_said_and_not_made(self):
        self.open("topic", name="nowhere")
        expect(self.page.get_by_role("alert")).to_contain_text("public/default/nowhere")
        self.assertNotIn(b"nowhere", subprocess.check_output(command("topic", "list")))


class Messages(Browser):
    def test_markup_and_control_characters_stay_text(self):
        value = f"{MARKUP}\x1b[2J\u202e"
        flags = ["--key", MARKUP, "--header", f"<i>name</i>={MARKUP}"]
        geminga("produce", "hostile", *flags, stdin=value.encode())
        geminga("produce", "hostile", "--format", "raw", stdin=b"\xff\x00\x01")
        geminga("subscription", "create", "hostile", "<b>bold", "--from", "earliest")
        self.open("topic", name="hostile")
        expect(self.cells("Subscriptions", "<b>bold").nth(2)).to_have_text("2")
        self.page.get_by_role("link", name="Browse").click()
        first, second = (self.page.locator(".messages tbody tr").nth(at).locator("td") for at in (0, 1))
        expect(first.nth(2)).to_have_text(MARKUP)
        expect(first.nth(3)).to_have_text(f"<i>name</i>: {MARKUP}")
        expect(first.nth(4)).to_have_text(MARKUP + r"\u{1b}[2J\u{202e}")
        expect(second.nth(2)).to_have_text("null")
        expect(second.nth(4)).to_have_text("hex ff 00 01")
        expect(self.page.locator("main img, main b, main i")).to_have_count(0)
        self.shoot("messages")
        self.open("topic", name=MARKUP)
        expect(self.page.get_by_role("alert")).to_be_visible()
        expect(self.page.locator("#problem img, #problem b")).to_have_count(0)

    def test_pages_go_back_and_forth_from_the_newest(self):
        geminga("produce", "long", stdin=b"".join(b"number %d\n" % number for number in range(60)))
        values = self.page.locator(".messages td:last-child")
        self.open("messages", topic="long")
        for link, start in [("Older", 35), ("Oldest", 10), ("Newer", 0), ("Newest", 25)]:
            expect(values).to_have_text([f"number {number}" for number in range(start, start + 25)])
            self.page.get_by_role("link", name=link).click()
        self.page.get_by_label("From offset").fill("58")
        self.page.get_by_role("button", name="Show").click()
        expect(values).to_have_text(["number 58", "number 59"])

    def test_a_long_value_is_cut_and_a_huge_one_is_not_fetched_whole(self):
        for size in (6 << 20, 9 << 20):
            geminga("produce", "large", "--format", "raw", stdin=b"x" * size)
        self.open("messages", topic="large")
        values = self.page.locator(".messages td:last-child")
        expect(values).to_have_text([re.compile("^x{4096}… 6.0 MiB in all$"), re.compile(f"{9 << 20} bytes")])


class SigningIn(Browser):
    def sign_in(self, user, secret):
        self.page.get_by_label("User").fill(user)
        self.page.get_by_label("Password or token").fill(secret)
        self.page.get_by_role("button", name="Sign in").click()

    def test_a_reader_browses_its_own_namespace_only(self):
        self.open("topics")
        self.sign_in("reader", "a wrong password")
        expect(self.page.get_by_role("alert")).to_be_visible()
        self.shoot("sign-in")
        self.sign_in("reader", os.environ["READER_PASSWORD"])
        expect(self.page.locator("option")).to_have_text(["public/default"])
        self.open("messages", topic="orders")
        expect(self.page.locator(".messages")).to_contain_text("first order")
        self.open("messages", topic="acme/private/plans")
        expect(self.page.get_by_role("alert")).to_contain_text("reader")
        expect(self.page.locator(".messages")).to_have_count(0)

    def test_a_monitor_sees_the_regions_until_it_signs_out(self):
        self.page.goto(URL)
        self.sign_in("", os.environ["WATCHER_TOKEN"])
        expect(self.page.locator("[data-region='us']")).to_be_visible()
        self.page.get_by_role("button", name="Sign out").click()
        expect(self.page.get_by_role("heading", name="Sign in")).to_be_visible()
