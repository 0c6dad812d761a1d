"""The dashboard, as a person uses it."""

import re
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from signal import SIGCONT, SIGSTOP
from threading import Thread

import pytest
from api import ENDLESS, FINISHED, wait_metric
from browser import Browser
from checkpoints import write_checkpoint
from crowd import UNREACHABLE, VIA, crowd
from harness import Cluster, router, serve, wait_for
from scripted import scripted
from workloads import tokens

MARKUP = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>&amp;"


@pytest.fixture(scope="module")
def browser():
    with Browser() as browser:
        yield browser


@pytest.fixture
def endless_model(tmp_path):
    """Its logits are all equal, so a greedy chat never comes to a stop token."""
    shape = {"max_position_embeddings": 1 << 17, "num_hidden_layers": 1}
    return write_checkpoint(tmp_path, edit=lambda each: each["lm_head.weight"].fill(0), **shape)


@contextmanager
def proxy(server):
    """Gives the URL of the router's GETs below a path. Without a router they get 502."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            try:
                reply = server.get(self.path.removeprefix("/llm") or "/")
            except OSError:
                return self.send_error(502)
            self.send_response(reply.status if self.path.startswith("/llm") else 404)
            for header in reply.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as front:
        Thread(target=front.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{front.server_port}/llm"
        finally:
            front.shutdown()


def chat(page, text):
    """Returns the note under the reply."""
    count = len(page.texts(".reply")) + 1
    page.enter("#prompt", text)
    wait_for(lambda: len(page.texts(".reply:not(.busy)")) == count, "the reply's end")
    return page.texts(".reply small")[-1]


def figure(name):
    return f'#figures [data-key="{name}"] b'


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_chat_shows_reasoning_apart_and_markup_as_text(browser, talker):
    flags = ["--reasoning-parser", "qwen3", "--served-model-name", MARKUP]
    with scripted(talker, *flags) as server, browser.open(server.url) as page:
        server.say(f"<think>hm, {MARKUP}</think>{MARKUP} é→", "again")
        assert re.match(r"\d+ tokens · first in", chat(page, f"say {MARKUP}"))
        assert page.texts(".question") == [f"say {MARKUP}"]
        assert page.texts(".reasoning p") == [f"hm, {MARKUP}"]
        assert page.texts(".content") == [f"{MARKUP} é→"]
        assert page.texts("#model") == [MARKUP]

        server.post("/v1/completions", {"prompt": "a secret"}, {"X-Request-Id": "<img/src/x>"})
        wait_for(lambda: len(page.texts("#requests li")) == 2, "both requests")
        assert page.texts("#requests li:not(.own) code") == ["cmpl-<img/src/x>"]
        assert "secret" not in page.evaluate("document.documentElement.outerHTML")
        assert page.evaluate("[document.scripts.length, document.images.length]") == [1, 0]
        assert page.evaluate("window.ran") is None

        chat(page, "more")
        assert page.texts(".content")[1:] == ["again"]
        assert len(page.texts(".reasoning")) == 1
        assert re.findall(r"(user|assistant)\n(.*?)<\|im_end", server.prompt()) == [
            ("user", f"say {MARKUP}"),
            ("assistant", f"{MARKUP} é→"),
            ("user", "more"),
        ]
        page.click("#clear")
        chat(page, "afresh")
        assert page.texts(".question") == ["afresh"]
        assert "more" not in server.prompt()

        routes = {"/", "/dashboard.json", "/v1/chat/completions"}
        called = {url for url in page.requested() if not url.startswith("data:")}
        assert called == {server.url + route for route in routes}


def test_the_policy_would_stop_a_slip(browser, tiny_model):
    slips = {
        "document.body.innerHTML = '<b>'": "TrustedHTML",
        "await fetch(location.href.replace('127.0.0.1', 'localhost'))": "connect-src",
    }
    with router(tiny_model) as server:
        for slip, guard in slips.items():
            with pytest.raises(AssertionError, match=guard), browser.open(server.url) as page:
                page.evaluate(f"(async () => {{ try {{ {slip} }} catch {{}} }})()")
                wait_for(page.faults, "the browser's objection")


def test_a_reply_streams_and_can_be_stopped_or_cut(browser, endless_model):
    greedy = ["--override-generation-config", '{"temperature": 0}']
    with Cluster(endless_model) as server:
        process = server.start_router(*greedy)
        server.wait_live()
        with browser.open(server.url) as page:
            assert "no decode worker" in chat(page, "Hello").lower()
            server.start_decoded(env={"BATON_CPU": "scalar"})
            server.wait_ready()

            def begin():
                page.enter("#prompt", "Hello")
                wait_for(lambda: any(page.texts(".busy .content")), "part of the reply")

            begin()
            page.wait_text("#send", "Stop")
            page.click("#send")
            wait_metric(server, FINISHED, 1, finished_reason="abort")
            page.wait_text(".reply:last-child small", "stopped")

            page.click("#clear")
            begin()
            process.kill()
            page.wait_text(".reply .error", "The connection was lost.")


def test_a_killed_worker_goes_and_comes_back(browser, tiny_model):
    with Cluster(tiny_model) as server:
        server.start_router()
        prefill, decode = server.start_prefilld(), server.start_decoded()
        server.wait_members(prefill, decode)
        with browser.open(server.url) as page:
            page.wait_text("#decode code", server.worker(decode)["id"])
            assert page.texts(".link b") == [server.view()["pairs"][0]["transport"]]
            assert re.fullmatch(r"[\d.]+ [kMG]B/s", page.texts(".link span")[0])

            decode.kill()
            page.wait_text("#decode code")
            page.wait_text("#notice", "Waiting for a decode worker to join.")
            assert page.texts("#state") == ["Not ready"]
            assert page.texts(".link") == page.texts("#curves path") == []

            decode = server.start_decoded()
            server.wait_members(prefill, decode)
            page.wait_text("#decode code", server.worker(decode)["id"])
            page.wait_text(".worker b", "ready", "ready")
            wait_for(lambda: page.texts("#curves .ready"), "the pair's curve")
            assert page.texts("#state, #notice") == ["Serving"]


def test_requests_show_in_the_figures_plots_and_bars(browser, long_model):
    flags = ["--split", "always", "--max-num-seqs", 1, "--block-size", 16]
    with serve(long_model, *flags) as server, browser.open(server.url) as page:
        page.wait_text(".plot b", "0", "–", "0", "–")
        for _ in range(2):
            server.complete(prompt=tokens("twice", 1025), max_tokens=200, ignore_eos=True)
        page.wait_text(figure("Cache hits"), "50%")
        page.wait_text(figure("Split"), "50%")
        page.wait_text("#requests .outcome", "local", "split")
        assert page.texts("#requests .tokens") == ["1,025 → 200"] * 2

        first = server.get("/dashboard.json").json["requests"][1]
        times = {name[:-3]: ms for name, ms in first.items() if name.endswith("_ms") and ms}
        parts = "[node.className, node.getBoundingClientRect().width]"
        widths = dict(page.each("#requests li:last-child i", parts))
        assert list(widths) == list(times)
        scale = sum(widths.values()) / sum(times.values())
        assert widths == pytest.approx({name: ms * scale for name, ms in times.items()}, abs=8)

        waiting = server.send("POST", "/v1/completions", ENDLESS)
        with closing(waiting), closing(server.send("POST", "/v1/completions", ENDLESS)):
            page.wait_text(f"{figure('Waiting')}, {figure('Running')}", "1", "1")
            wait_for(lambda: page.texts(".plot b")[2] != "0", "output in its plot")
            assert all(re.fullmatch(r"[\d.]+ m?s", text) for text in page.texts(".plot b")[1::2])
            assert all(page.each(".plot .line", "node.getAttribute('d')"))
            page.point(".plot svg", across=0.99)
            page.wait_text(".plot:first-child .when", "1 s ago")

        for width in 320, 700, 1024, 1920:
            page.resize(width, 800)
            wait_for(lambda: fits(page), f"the page to fit in {width} pixels")


def test_it_asks_for_the_key(browser, talker):
    with scripted(talker, "--api-key", "sésame") as server, browser.open(server.url) as page:
        page.wait_text("#state", "Locked")
        assert page.texts("main") == []
        assert talker.name not in page.evaluate("document.documentElement.outerHTML")

        page.enter("#key", "wrong ☃")
        page.wait_text("#refusal", "The router refused that key.")
        page.enter("#key", " sésame ")
        page.wait_text("#state", "Serving")
        assert page.texts("#lock") == []

        page.go(server.url + "/?again")
        server.say("let in")
        chat(page, "Hello")
        assert page.texts(".content") == ["let in"]
        assert not any("same" in url for url in page.requested())
        assert page.evaluate("[localStorage.length, document.cookie]") == [0, ""]


def test_a_lost_router_shows_as_lost_until_it_is_back(browser, tiny_model):
    with Cluster(tiny_model) as server:
        process = server.start_router("--served-model-name", "before")
        server.start_decoded()
        server.wait_ready()
        with browser.open(server.url) as page:
            page.wait_text("#state", "Serving")
            process.signal(SIGSTOP)
            page.wait_text("#state", "Lost")
            process.signal(SIGCONT)
            page.wait_text("#state", "Serving")

            process.kill()
            page.wait_text("#state", "Lost")
            assert page.texts("#notice")[0].startswith("The router is lost")
            server.start_router("--served-model-name", "after")
            page.wait_text("#model, #state, #notice", "after", "Serving")


def test_it_works_below_a_proxy_s_path(browser, tiny_model):
    with router(tiny_model) as server, proxy(server) as url, browser.open(url) as page:
        page.wait_text("#model", str(tiny_model))
        server.process.kill()
        page.wait_text("#state", "Lost")


def test_a_tab_that_is_out_of_sight_stops_asking(browser, tiny_model):
    with router(tiny_model) as server, browser.open(server.url) as behind:
        with browser.open(server.url) as page:
            wait_for(lambda: behind.evaluate("document.hidden"), "the first tab to be hidden")
            count, mark = len(behind.requested()), len(page.requested())
            wait_for(lambda: len(page.requested()) >= mark + 4, "a few rounds in the other")
            assert len(behind.requested()) <= count + 1
        wait_for(lambda: len(behind.requested()) > count + 1, "it to ask again")


def test_two_hundred_workers_fit_on_one_screen(browser, tiny_model):
    with crowd(tiny_model) as server, browser.open(server.url) as page:
        page.wait_text(".pool small", "100 ready", "100 ready")
        bottoms = page.each(".tile", "node.getBoundingClientRect().bottom")
        assert len(bottoms) == 200 and max(bottoms) < 800
        assert page.each(".link", "[...node.children].map(part => part.textContent)") == [
            ["tcp", "99 pairs", "1.01 GB/s to 1.99 GB/s"],
            ["ucx", "9,801 pairs", "20.2 GB/s to 39.8 GB/s"],
            ["connecting", "100 pairs", ""],
        ]

        page.click('.tile[data-state="cut-off"]')
        page.wait_text("#chosen code, #chosen b", f"{UNREACHABLE:016x}", "no link")
        page.click("#pairs summary")
        slowest = [f"{1:016x}", f"{101:016x}", "tcp", "1.01 GB/s", VIA]
        page.wait_text("#pairs tbody tr:first-child td", *slowest)

        page.resize(320, 800)
        wait_for(lambda: fits(page), "the page to fit a phone")
