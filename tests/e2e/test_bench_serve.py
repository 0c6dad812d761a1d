"""baton-bench serve: what it sends, and that its figures follow from what came back."""

import asyncio
import json
import os
import re
import resource
import signal
import ssl
import subprocess
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from harness import BIN, SMOLLM2_135M, Process, free_port, pull, run, serve, wait_for
from published import published_names, unpack_tokenizer
from stand_in import WORD, StandIn, choice, event
from tokenizers import Tokenizer

OFFLINE = {"HF_HUB_OFFLINE": "1", "OPENAI_API_KEY": "", "no_proxy": "127.0.0.1"}
SMALL = "--num-prompts 4 --random-input-len 20 --random-output-len 3"


@pytest.fixture
def bench(tiny_model, tmp_path):
    """Runs against a server. The saved figures are in `.saved`."""

    def bench(server, words="", *more, model=tiny_model, env=None, status=0):
        path = tmp_path / "result.json"
        path.unlink(missing_ok=True)
        flags = ["--base-url", server.url, *(["--model", model] if model else []), *SMALL.split()]
        flags += ["--save-result", "--save-detailed", "--result-filename", path]
        done = run("baton-bench", "serve", *flags, *words.split(), *more, env=OFFLINE | (env or {}))
        assert done.returncode == status, done.stderr
        done.saved = json.loads(path.read_text()) if path.exists() else None
        return done

    return bench


@pytest.fixture
def server():
    with StandIn() as server:
        yield server


def prompts(server):
    """In the order of sending. The server forgets them."""
    found = [request.prompt for request in server.in_order()]
    server.requests.clear()
    return found


def test_a_completion_has_vllms_members(bench, server, tiny_model):
    bench(server, "--request-id-prefix run-")
    for index, request in enumerate(server.in_order()):
        assert request.path == "/v1/completions" and len(request.prompt) == 20
        assert request.headers["x-request-id"] == f"run-{index}"
        assert "authorization" not in request.headers
        assert request.body == {
            "model": str(tiny_model),
            "prompt": request.prompt,
            "max_tokens": 3,
            "repetition_penalty": 1.0,
            "logprobs": None,
            "stream": True,
            "stream_options": {"include_usage": True},
            "ignore_eos": True,
        }
    assert len(set(prompts(server))) == 4


def test_a_chat_takes_sampling_extra_members_and_headers(bench, server):
    extra = '{"top_p": 0.5, "seed": 9007199254740993, "stream_options": null, "a": {"b": "}"}}'
    done = bench(
        server,
        "--backend openai-chat --temperature 0 --top_k -1 --top-p=0.9 --no-ignore-eos",
        *["--served-model-name", 'a "b"', "--extra-body", extra, "--header", "X-A = b=c", "X-E="],
        env={"OPENAI_API_KEY": "secret"},
    )
    request = server.requests[0]
    assert request.path == "/v1/chat/completions"
    assert request.raw.count(b"top_p") == request.raw.count(b"stream_options") == 1
    assert request.body == json.loads(extra) | {
        "model": 'a "b"',
        "messages": [{"role": "user", "content": [{"type": "text", "text": request.prompt}]}],
        "max_completion_tokens": 3,
        "stream": True,
        "temperature": 0,
        "top_k": -1,
    }
    assert request.headers["authorization"] == "Bearer secret"
    assert (request.headers["x-a"], request.headers["x-e"]) == ("b=c", "")
    assert done.saved["generated_texts"] == [WORD * 3] * 4
    assert "secret" not in done.stdout + done.stderr + str(done.saved)

    bench(server, "--header", "authorization=Basic x", env={"OPENAI_API_KEY": "secret"})
    assert server.requests[-1].headers["authorization"] == "Basic x"


@pytest.mark.parametrize("end", ["/", "/v1", "/v1/"])
def test_a_base_url_as_openais_clients_take_it(bench, server, end):
    assert bench(server, "--base-url", server.url + end).saved["completed"] == 4


def test_the_seed_alone_decides_the_prompts(bench, server):
    ranged = "--num-prompts 200 --input-len 10 --output-len 4 --random-prefix-len 7"
    ratios = ["--random-range-ratio", '{"input": 0.25, "output": 0.5}']
    bench(server, ranged, *ratios)
    assert {request.body["max_tokens"] for request in server.requests} == set(range(2, 7))
    first = prompts(server)
    assert {len(prompt) - 7 for prompt in first} == set(range(7, 14))
    assert len({prompt[:7] for prompt in first}) == 1 and len(set(first)) == 200
    bench(server, ranged, *ratios, "--request-rate", 5000, "--max-concurrency", 9)
    assert prompts(server) == first
    bench(server, ranged, *ratios, "--seed", 1)
    assert not set(prompts(server)) & set(first)


def test_prefixes_are_shared_equally(bench, server):
    flags = "--dataset-name prefix_repetition --num-prompts 32 --prefix-repetition-num-prefixes 3 "
    flags += "--prefix-repetition-prefix-len 30 --prefix-repetition-suffix-len 9 --output-len 2"

    def changes(sent):
        assert {len(prompt) for prompt in sent} == {39} and len(set(sent)) == 30
        assert list(Counter(prompt[:30] for prompt in sent).values()) == [10] * 3
        return sum(a[:30] != b[:30] for a, b in pairwise(sent))

    bench(server, flags)
    assert "ignore_eos" not in server.requests[0].body
    assert changes(prompts(server)) > 2
    bench(server, flags, "--disable-shuffle")
    assert changes(prompts(server)) == 2


def assert_exact(bench, folder):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    added = max(len(tokenizer.encode("").ids), bool(settings.get("add_bos_token")))
    with StandIn() as server:
        bench(server, "--num-prompts 30 --input-len 2000 --random-prefix-len 48", model=folder)
        for prompt in prompts(server):
            assert len(tokenizer.encode(prompt, add_special_tokens=False).ids) + added == 2048


def test_prompts_have_the_exact_length(bench, tiny_model):
    assert_exact(bench, tiny_model)
    assert_exact(bench, pull(SMOLLM2_135M))


@pytest.mark.long
@pytest.mark.parametrize("name", published_names())
def test_prompts_have_the_exact_length_in_published_tokenizers(bench, tmp_path, name):
    unpack_tokenizer(name, tmp_path)
    assert_exact(bench, tmp_path)


def test_without_a_tokenizer_the_servers_counts_stand(bench):
    with StandIn(count=lambda prompt: len(prompt.split()) + 5) as server:
        done = bench(server, model=None)
        assert server.requests[0].body["model"] == "stand-in"
        assert (done.saved["tokenizer_id"], done.saved["total_input_tokens"]) == (None, 100)
        assert "no tokenizer" in done.stderr
        assert "counted 100 tokens in prompts made to have 80" in done.stderr
        assert "--tokenizer /no/such" in bench(server, "--tokenizer /no/such", status=1).stderr
        server.models = []
        assert "lists no model" in bench(server, model=None, status=1).stderr


def test_without_usage_the_output_is_counted_here(bench):
    with StandIn(count=None) as server:
        assert bench(server).saved["output_lens"] == [len(WORD) * 3] * 4
        assert bench(server, "--skip-tokenizer-init").saved["output_lens"] == [3] * 4


TRACE = [
    {"timestamp": 5000, "input_length": 1100, "output_length": 2, "hash_ids": [0, 1, 2]},
    {"timestamp": 5040, "input_length": 1030, "output_length": 3, "hash_ids": [0, 3, 4]},
    {"timestamp": 5090, "input_length": 600, "output_length": 4, "hash_ids": [0, 1]},
    {"timestamp": 9000000, "input_length": 9, "output_length": 1, "hash_ids": [5]},
]


def due_times(saved):
    due = np.array(saved["start_times"]) - saved["queue_times"]
    return due - due[0]


def test_a_trace_is_replayed_however_it_was_saved(bench, server, tmp_path):
    lines = [json.dumps(entry) for entry in TRACE]
    path, sent = tmp_path / "trace.jsonl", []
    flags = f"--dataset-name timed_trace --dataset-path {path} --num-prompts 3"
    for text in ["\n".join(lines) + "\n", "\ufeff" + "\r\n \r\n".join(reversed(lines))]:
        path.write_bytes(text.encode())
        saved = bench(server, flags).saved
        assert due_times(saved) == pytest.approx([0, 0.04, 0.09], abs=1e-6)
        assert saved["output_lens"] == [2, 3, 4]
        sent.append(prompts(server))
    a, b, c = sent[0]
    assert sent[1] == sent[0] and [len(a), len(b), len(c)] == [1100, 1030, 600]
    assert a[:512] == b[:512] and a[512:528] != b[512:528] and a[:600] == c
    assert all(isinstance(token, int) for token in a)

    saved = bench(server, flags, "--no-self-timed", "--backend", "openai-chat").saved
    assert due_times(saved) == pytest.approx([0, 0, 0], abs=1e-6)
    assert prompts(server)[0] == bytes(a).decode()

    path.write_text(lines[0] + '\n\n{"timestamp": 1, "input_length": 5}\n')
    assert 'line 3: "output_length" is missing' in bench(server, flags, status=1).stderr


def test_the_figures_follow_from_each_requests_times(bench):
    metrics = "ttft,tpot,itl,e2el,client_queue_time,e2el_including_client_queue"
    with StandIn(first_s=0.02, next_s=0.005) as server:
        done = bench(
            server,
            "--num-prompts 24 --random-range-ratio 0.7 --request-rate 200 --burstiness inf",
            *["--max-concurrency", 3, "--percentile-metrics", metrics],
            *["--metric-percentiles", "25,99.9", "--goodput", "e2el:33", "tpot:1000"],
        )
    saved = done.saved
    assert server.most_open <= 3 and server.connections <= 3
    assert due_times(saved) == pytest.approx(np.arange(24) / 200, abs=1e-6)
    ttft, e2el, queue, out = (
        np.array(saved[key]) for key in ("ttfts", "latencies", "queue_times", "output_lens")
    )
    assert list(out) == [request.body["max_tokens"] for request in server.in_order()]
    assert [len(gaps) + 1 for gaps in saved["itls"]] == list(out)
    assert e2el == pytest.approx(ttft + [sum(gaps) for gaps in saved["itls"]])
    assert (ttft >= 0.02).all() and (e2el >= 0.02 + 0.005 * (out - 1)).all()

    tpot = (e2el - ttft)[out > 1] / (out[out > 1] - 1)
    series = [ttft, tpot, np.concatenate(saved["itls"]), e2el, queue, e2el + queue]
    for name, seconds in zip(metrics.split(","), series, strict=True):
        ms = seconds * 1000
        expected = [ms.mean(), np.median(ms), ms.std(), *np.percentile(ms, [25, 99.9])]
        found = [saved[f"{which}_{name}_ms"] for which in ("mean", "median", "std", "p25", "p99.9")]
        assert found == pytest.approx(expected)
    read = sum(len(request.prompt) for request in server.requests)
    for key, count in [
        ("request_throughput", 24),
        ("request_goodput", (e2el <= 0.033).sum()),
        ("output_throughput", out.sum()),
        ("total_token_throughput", read + out.sum()),
    ]:
        assert saved[key] == pytest.approx(count / saved["duration"])

    table = done.stdout.splitlines()
    assert table[0] == "============ Serving Benchmark Result ============"
    assert table[-1] == "=" * 50
    assert f"{'Total input tokens:':<40} {read:<10}" in table
    assert f"{'P99.9 TPOT (ms):':<40} {saved['p99.9_tpot_ms']:<10.2f}" in table
    assert "24/24 done, 0 failed" in done.stderr and "\r" not in done.stderr


def test_the_result_file_is_named_and_appended_to(server, tmp_path):
    flags = ["--port", server.port, "--model", "org/name", "--result-dir", tmp_path / "new"]
    flags += [*SMALL.split(), "--max-concurrency", 2, "--request-rate", 400, "--disable-tqdm"]
    done = run("baton", "bench", "serve", *flags, "--save-result", env=OFFLINE)
    assert done.returncode == 0 and "done," not in done.stderr
    (path,) = (tmp_path / "new").iterdir()
    assert re.fullmatch(r"openai-400\.0qps-concurrency2-name-\d{8}-\d{6}\.json", path.name)
    flags += ["--append-result", "--result-filename", path.name, "--metadata", 'tp="2"', "label=x"]
    assert run("baton", "bench", "serve", *flags, env=OFFLINE).returncode == 0
    first, second = map(json.loads, path.read_text().splitlines())
    assert (first["format_version"], first["partial"], first["label"]) == (1, False, None)
    assert first["request_goodput"] is None and "ttfts" not in first and "p99_e2el_ms" not in first
    assert (second["tp"], second["label"]) == ('"2"', "x")


async def faults(request, reply):
    kind = request.index % 7
    if kind == 1:
        reply.whole(401, {"error": {"message": f"bad key {request.index}\n\x1b[2J"}})
    elif kind == 2:
        reply.whole(502, b"<html>\xff")
    elif kind == 3:
        reply.whole(200, {"choices": [{"text": "not streamed"}]})
    elif kind:
        reply.begin()
        reply.send(choice(request))
        if kind == 4:
            reply.writer.close()
        else:
            reply.send(event({"error": {"message": "no memory"}}) if kind == 5 else b"data: {\n\n")
            reply.send(b"")
    return kind


def test_failures_are_counted_by_cause(bench):
    with StandIn(script=faults) as server:
        done = bench(server, "--num-prompts 14")
    assert [done.saved[key] for key in ("completed", "failed", "total_output_tokens")] == [2, 12, 6]
    assert [bool(error) for error in done.saved["errors"]] == [bool(i % 7) for i in range(14)]
    causes = ["HTTP 401: bad key.*OPENAI_API_KEY", "HTTP 502: <html>", "does the server stream"]
    causes += ["transfer closed", "error: no memory", "not JSON"]
    for cause in causes:
        assert re.search(f"error: 2 failed: .*{cause}", done.stderr), done.stderr
    assert "\x1b" not in done.stderr


def test_it_fails_if_nothing_listens(bench):
    nobody = StandIn(port=free_port())
    done = bench(nobody, status=1)
    assert done.saved["failed"] == 4 and re.search("4 failed: .*check --host", done.stderr)
    assert "/v1/models failed" in bench(nobody, model=None, status=1).stderr
    assert "not ready in 1 s" in bench(nobody, "--ready-check-timeout-sec 1", status=1).stderr
    assert "every warm-up" in bench(nobody, "--num-warmups 2", status=1).stderr


def test_waiting_and_warming_up_are_not_counted(bench):
    async def loading(request, reply):
        if request is server.requests[0]:
            reply.whole(503, b"")
            return True
        return False

    with StandIn(script=loading) as server:
        saved = bench(server, "--ready-check-timeout-sec 60 --num-warmups 3").saved
    assert (saved["completed"], saved["failed"], len(server.requests)) == (4, 0, 2 + 3 + 4)
    sent = [request.prompt for request in server.requests]
    assert not set(sent[:5]) & set(sent[5:])


async def two_then_silence(request, _):
    await asyncio.sleep(600 if request.index >= 2 else 0)


async def one_chunk_then_silence(request, reply):
    reply.begin()
    reply.send(choice(request))
    await asyncio.sleep(600)


def test_a_reply_that_does_not_end_times_out(bench):
    with StandIn(script=one_chunk_then_silence) as server:
        done = bench(server, "--request-timeout 1", status=1)
    assert [done.saved[key] for key in ("completed", "failed", "partial")] == [0, 4, False]
    assert "timed out" in done.stderr


def test_a_silent_server_ends_the_run(bench):
    with StandIn(script=one_chunk_then_silence) as server:
        done = bench(server, "--max-concurrency 1 --stall-timeout 1", status=1)
    assert [done.saved[key] for key in ("completed", "failed", "partial")] == [0, 1, True]
    assert "0 open requests and 3 unsent" in done.stderr


def test_ctrl_c_gives_the_results_so_far(tmp_path):
    path = tmp_path / "result.json"
    with StandIn(script=two_then_silence) as server:
        flags = ["--port", server.port, *SMALL.split(), "--max-concurrency", 1, "--save-result"]
        process = Process("baton-bench", "serve", *flags, "--result-filename", path, env=OFFLINE)
        wait_for(lambda: len(server.requests) == 3, "the third request")
        process.signal(signal.SIGINT)
        assert process.wait() == 0
    saved = json.loads(path.read_text())
    assert [saved[key] for key in ("completed", "failed", "partial")] == [2, 0, True]
    assert "1 open requests and 1 unsent" in process.log and "Median TTFT" in process.log


def test_a_terminal_gets_a_bar(server):
    ours, theirs = os.openpty()
    words = [BIN / "baton-bench", "serve", "--port", str(server.port), *SMALL.split()]
    subprocess.run(words, stderr=theirs, env=os.environ | OFFLINE, timeout=120, check=True)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        assert b"\rrequests [####################] 4/4 done" in terminal.read(1 << 16)


def test_thousands_of_streams_are_open_at_once(tmp_path, many_files):
    count = 2000
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 2 * count:
        pytest.skip("too few open files are allowed")
    everyone = asyncio.Event()

    async def gather(*_):
        if server.open == count:
            everyone.set()
        await everyone.wait()

    with StandIn(script=gather) as server:
        # The stand-in needs our raised limit. The command must raise its own.
        words = ["sh", "-c", 'ulimit -Sn 256 && exec "$@"', "sh", BIN / "baton-bench", "serve"]
        words += f"{SMALL} --port {server.port} --num-prompts {count} --save-result".split()
        words += ["--stall-timeout", "60", "--result-filename", tmp_path / "result.json"]
        subprocess.run(words, env=os.environ | OFFLINE, timeout=120, check=True)
    saved = json.loads((tmp_path / "result.json").read_text())
    assert (saved["completed"], saved["total_output_tokens"]) == (count, 3 * count)


def test_https_checks_the_certificate(bench, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
    make += f"-addext subjectAltName=IP:127.0.0.1 -out {certificate} -keyout {key}"
    subprocess.run(make.split(), check=True, capture_output=True, timeout=60)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with StandIn(tls=tls) as server:
        assert "--insecure" in bench(server, status=1).stderr and not server.requests
        assert bench(server, "--insecure").saved["completed"] == 4
        assert bench(server, env={"SSL_CERT_FILE": str(certificate)}).saved["completed"] == 4


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--ramp_up_strategy=linear", "--ramp-up-strategy is not supported; run once for each"),
        ("--sharegpt-output-len 3", "give --dataset-name random, prefix_repetition or"),
        ("--dataset-name sharegpt", "give one of random|"),
        ("--dataset-name timed_trace", "needs --dataset-path"),
        ("--dataset-path x", "needs --dataset-name timed_trace"),
        ("--dataset-name prefix_repetition", "4 is fewer than"),
        ("--request-rate 0", "--request-rate 0: give a number"),
        ("--burstiness nan", "--burstiness nan: give a number"),
        ("--random-range-ratio 1", "to below 1"),
        ('--random-range-ratio {"input":0.1}', "to below 1"),
        ("--goodput itl:5", "give ttft, tpot or e2el"),
        ("--goodput ttft=5", "give ttft, tpot or e2el"),
        ("--percentile-metrics ttft,e2e", "no metric 'e2e'"),
        ("--metric-percentiles 50,101", "from 0 to 100"),
        ("--extra-body [1]", "takes a JSON object"),
        ("--header X-A:b", "NAME=VALUE"),
        ("--header X-A=b\r\nX-B:c", "line break"),
        ("--endpoint /v1/chat/completions", "needs --backend openai-chat"),
        ("--host http://127.0.0.1", "give --port or --base-url"),
    ],
)
def test_a_wrong_line_is_refused_with_the_remedy(bench, server, flags, words):
    assert words in bench(server, "", *flags.split(" "), status=2).stderr
    assert server.connections == 0


def test_against_baton_itself(bench, tiny_model):
    with serve(tiny_model, "--split", "always") as server:
        flags = "--input-len 100 --output-len 5 --max-concurrency 2"
        done = bench(server, flags, model=None)
        assert done.saved["tokenizer_id"] == str(tiny_model) and "warning" not in done.stderr
        assert done.saved["input_lens"] == [100] * 4 and done.saved["output_lens"] == [5] * 4
        assert [len(gaps) for gaps in done.saved["itls"]] == [4] * 4
        assert server.metric("vllm:prompt_tokens_total") == 400
        chat = bench(server, flags, "--backend", "openai-chat").saved
        assert chat["total_output_tokens"] == 20 and chat["total_input_tokens"] > 400
        assert "maximum context" in bench(server, "--input-len 5000", status=1).stderr
