"""Start scripts written for `vllm serve`: its flags, variables, --config and log lines."""

import json
import re
import shutil

import flag_reference
import pytest
from api import HELLO, rendered
from checkpoints import AB, write_checkpoint, write_tokenizer
from harness import (
    Cluster,
    arguments_of,
    children,
    flag_value,
    piped,
    publishers_files,
    run,
    serve,
    wait_for,
)
from hosts import two_hosts
from hub_cache import read_files
from mock_hub import NAME, MockHub
from published import unpack_tokenizer, write_published

ALONE = ["--prefill", 0, "--threads", 1]
TOKEN_BYTES = 512  # Of the tiny model's KV: 2 layers, 2 heads, K and V, 32 values of 2 bytes.


def pool_pages(server):
    return {worker["role"]: worker["pages"]["total"] for worker in server.view()["workers"]}


def test_the_reference_is_up_to_date():
    assert flag_reference.PAGE.read_text() == flag_reference.render(), "run `make flag-docs`"


def test_a_script_for_r1s_distill_serves_a_chat_with_reasoning(tmp_path):
    write_checkpoint(tmp_path, "qwen2", vocab_size=151936, max_position_embeddings=131072)
    unpack_tokenizer("deepseek-ai--DeepSeek-R1-Distill-Qwen-1.5B", tmp_path)
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": 151643}')

    line = """--api-key=K --reasoning-parser=deepseek_r1 --gpu_memory_utilization 0.85
        --max-model-len 8192 --max-num-seqs 128 --block-size 128 --trust-remote-code"""
    with Cluster(tmp_path) as server:
        process = server.start("baton", "serve", tmp_path, *line.split(), "--port", server.port)
        server.wait_status("/health", process)
        assert server.post("/v1/chat/completions", {"messages": HELLO}).status == 401
        server.headers["Authorization"] = "Bearer K"
        assert rendered(server, messages=HELLO).endswith("<think>\n")
        assert server.get("/v1/models").json["data"][0]["max_model_len"] == 8192

        # The template has opened the reasoning, and a random model never closes it.
        [word] = server.call("/tokenize", prompt="well", add_special_tokens=False)["tokens"]
        reply = server.chat(messages=HELLO, max_tokens=3, logit_bias={word: 100})
        message = reply["choices"][0]["message"]
        assert message["reasoning"] == message["reasoning_content"] == "well" * 3
        assert not message["content"]
        assert "--trust-remote-code is ignored" in process.log


SHRUNK = {"num_hidden_layers": 2, "hidden_size": 128, "intermediate_size": 128}
SHRUNK |= {"moe_intermediate_size": 128, "num_attention_heads": 4, "num_key_value_heads": 4}
SHRUNK |= {"first_k_dense_replace": 1, "n_routed_experts": 32, "q_lora_rank": 128}
R1, V31 = "deepseek-ai--DeepSeek-R1", "deepseek-ai--DeepSeek-V3.1"
DEEPSEEK_STOP = "<\uff5cend\u2581of\u2581sentence\uff5c>"


@pytest.mark.parametrize(
    ("config", "tokenizer", "parsers", "stop", "field"),
    [
        (R1, R1, "deepseek_r1 deepseek_v3", DEEPSEEK_STOP, "reasoning"),
        (R1, V31, "deepseek_r1 deepseek_v31", DEEPSEEK_STOP, "content"),
        ("Qwen--Qwen3-30B-A3B", "Qwen--Qwen3-0.6B", "qwen3 hermes", "<|im_end|>", "content"),
    ],
    ids=["R1", "V3.1", "Qwen3-MoE"],
)
def test_a_publishers_mixture_chats_and_stops(tmp_path, config, tokenizer, parsers, stop, field):
    write_published(tokenizer, tmp_path)
    shutil.copyfile(publishers_files("configs", f"{config}.json"), tmp_path / "config.json")
    line = """--load-format dummy --max-model-len 4K --split always --kv-cache-dtype fp8
        --enable-auto-tool-choice --reasoning-parser {} --tool-call-parser {}"""
    flags = line.format(*parsers.split()).split()
    with serve(tmp_path, *flags, "--hf-overrides", json.dumps(SHRUNK)) as server:

        def chat_of(text):
            [token] = server.call("/tokenize", prompt=text, add_special_tokens=False)["tokens"]
            return server.chat(messages=HELLO, max_tokens=3, logit_bias={token: 100})["choices"][0]

        assert chat_of("well")["message"][field] == "well" * 3
        assert chat_of(stop)["finish_reason"] == "stop"
        assert server.metric("baton_kv_transfer_bytes_total") > 0
        assert re.search(r"loaded \w+ \((FP8, blocks|unquantized).* in fp8", server.process.log)


def test_the_lines_that_scripts_wait_for_are_on_standard_output(tiny_model):
    flags = ["--port=0", "-dp", "2", "--prefill=0", "--num-gpu-blocks-override=364"]
    with piped("baton", "serve", tiny_model, *flags) as process:
        lines = [process.stdout.readline() for _ in range(3)]
        process.terminate()
        process.communicate()
    assert lines == [
        "KV cache size: 93,184 tokens\n",
        "Maximum concurrency for 4,096 tokens per request: 22.75x\n",
        "Application startup complete.\n",
    ]


def test_harmless_flags_pass_with_one_note_each(tiny_model):
    noted = """--trust-remote-code; --enable-chunked-prefill
        --compilation-config {"level":3}; --disable-custom-all-reduce; --uvicorn-log-level warning
        --swap-space 16; --disable-log-requests; --enable-prompt-tokens-details
        --enable-tokenizer-info-endpoint; --disable-log-stats; --no-enable-log-requests
        --guided-decoding-backend xgrammar; --cudagraph-capture-sizes 1 2 4"""
    noted = [flag.split() for flag in re.split("[;\n]", noted)]
    quiet = """-tp 1 -pp=1 --tensor-parallel 1 --prefill-tensor-parallel-size 1 --nnodes 1
        --kv-cache-dtype auto -q None --no-enable-lora --tokenizer-mode auto --cpu-offload-gb 0
        --distributed-executor-backend mp"""
    others = "-O3 --block-size 256 --load-format hf --max-logprobs -1"
    env = {"VLLM_USE_V1": "0", "RAY_ADDRESS": "auto", "PT_HPU_LAZY_MODE": "1"}
    flags = [word for flag in noted for word in flag] + quiet.split() + others.split()
    with serve(tiny_model, *ALONE, *flags, env=env) as server:
        [words] = children(server.process).values()
        assert flag_value(words, "--block-size") == "128"
        assert server.post("/v1/completions", {"prompt": "a", "logprobs": 20}).status == 200
        assert server.post("/v1/completions", {"prompt": "a", "logprobs": 21}).status == 400
        log = server.process.log
    ignored = re.findall(r"(--\S+) is ignored", log)
    assert ignored == [flag[0] for flag in noted] + ["--optimization-level"]
    assert re.findall(r"(--.*) is taken as", log) == [
        "--block-size 256",
        "--load-format hf",
        "--max-logprobs",
    ]


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("-dp 4 -tp 2 -ep", "give --tensor-parallel-size 8 --enable-expert-parallel"),
        ("-dp 2 --decode 3", "both count the decode workers"),
        ("--decode-context-parallel-size 2", "only 1"),
        ("-q gptq_marlin", "-q gptq_marlin: give one of None|awq|fp8"),
        ("--kv-cache-dtype fp8_e5m2", "fp8_e5m2: give one of auto|bfloat16|fp8|fp8_e4m3"),
        ("--kv-cache-dtype fp8 --calculate-kv-scales", "FP8 KV has no scales"),
        ("--prefill-kv-cache-dtype fp8", "KV in fp8 and decode workers in bfloat16"),
        ("--kv-cache-dtype fp8_e4m3 --prefill-kv-cache-dtype auto", "one --kv-cache-dtype"),
        ("--speculative-config.method ngram", "needs num_speculative_tokens"),
        ("-sc.num_speculative_tokens 3", "needs a method"),
        ("-sc.method eagle3 -sc.model org/draft", "the method eagle3 is not supported; give '{"),
        ("-sc.model org/draft -sc.num_speculative_tokens 3", "a draft model is not supported"),
        ("-sc.method ngram -sc.disable_by_batch_size 4", "the key disable_by_batch_size is not"),
        ("-sc.method ngram -sc.num_speculative_tokens 33", "a whole number from 1 to 32"),
        (
            "-sc.model ngram -sc.num_speculative_tokens 3 -sc.prompt_lookup_min 3 "
            "-sc.prompt_lookup_max 2",
            "lower it",
        ),
        ("--spec-tokens 3", "--speculative-config.num_speculative_tokens"),
        ('--kv-transfer-config {"kv_role":"kv_both"}', "built in"),
        ("--enable-lora", "Merge the adapter"),
        ("--cpu-offload-gb 10", "must fit the device"),
        ("--ssl-keyfile key.pem", "proxy"),
        ("--root-path /llm", "strip the prefix"),
        ("--distributed-executor-backend external_launcher", "give one of auto|mp|ray|uni"),
        ("--tokenizer-mode mistral", "tokenizer.json"),
        ("--rope-scaling {}", "--hf-overrides.rope_scaling"),
        ("--dtype float32", "--dtype float32: give one of auto|"),
        ("--load-format gguf", "--load-format gguf: give one of auto|"),
        ("--tool-call-parser mistral", "give one of none|hermes|"),
        ("--enable-auto-tool-choice", "needs --tool-call-parser"),
        ("--hf-overrides {rope_theta:1}", "in single quotes"),
        ("--allowed-origins *", """such as '["*"]'"""),
        ("--override-generation-config.temperature 3", "--override-generation-config: "),
        ("--max-model 4096", "did you mean --max-model-len?"),
        ("--config absent.yaml", "--config: cannot read absent.yaml"),
    ],
)
def test_other_flags_are_refused_with_advice(flags, advice):
    refused = run("baton", "serve", "m", *flags.split(), env={"HF_HUB_OFFLINE": "1"})
    assert (refused.returncode, refused.stdout) == (2, "")
    assert advice in refused.stderr


@pytest.mark.parametrize("command", ["baton router", "prefilld", "decoded"])
def test_each_program_reads_a_config_and_knows_vllms_flags(tmp_path, command):
    (tmp_path / "a.yaml").write_text("model: m\ntensor_parallel_size: 1\ndata_parallel_size: 2\n")
    refused = run(*command.split(), "--config", tmp_path / "a.yaml")
    assert refused.returncode == 2
    assert "a.yaml: line 3: data_parallel_size 2 is not supported" in refused.stderr


def test_a_config_reaches_the_router_and_the_workers(tiny_model, tmp_path):
    text = f"""\ufeff# Saved on Windows.
model: {tiny_model}
port: 1
tensor-parallel-size: 8
api_key: s3cret
hf-token: hf_s3cret
served-model-name:
  - first
  - 1.10
threads: 1
enable_prefix_caching: no
max-model-len: &length 8192   # twice the checkpoint's
hf-overrides:
  max_position_embeddings: *length
kv-cache-memory-bytes: 8M
prefill-kv-cache-memory-bytes: 1M
chat-template: "{{{{ messages[0].content }}}} {{{{ mood }}}} {{{{ loud }}}}"
default-chat-template-kwargs: {{mood: calm, loud: off}}
max-logprobs: 3
quantization:
"""
    (tmp_path / "a.yaml").write_text(text, newline="\r\n")
    with Cluster(None) as server:
        flags = ["--port", server.port, "--config", tmp_path / "a.yaml", "-tp", 1]
        process = server.start("baton", "serve", *flags)
        server.headers["Authorization"] = "Bearer s3cret"
        server.wait_ready(pairs=1)
        cards = server.get("/v1/models").json["data"]
        assert [(c["id"], c["max_model_len"]) for c in cards] == [("first", 8192), ("1.10", 8192)]
        assert pool_pages(server) == {"decode": 128, "prefill": 16}
        assert rendered(server, messages=HELLO) == "Hello calm False"
        assert (
            rendered(server, messages=HELLO, chat_template_kwargs={"mood": "wild"})
            == "Hello wild False"
        )
        assert server.post("/v1/completions", {"prompt": "a", "logprobs": 3}).status == 200
        assert server.post("/v1/completions", {"prompt": "a", "logprobs": 4}).status == 400
        [words] = arguments_of(process, "decoded")
        assert "--no-enable-prefix-caching" in words
        assert not re.search("s3cret|a.yaml", str(children(process)) + process.log)


def test_overrides_give_the_answer_of_an_edited_config(tmp_path):
    """The file spells RoPE as transformers 5 does, and the flag as 4 does."""
    yarn = {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 1024}
    edited = write_checkpoint(tmp_path / "edited", rope_theta=1e6, rope_scaling=yarn)
    newer = write_checkpoint(
        tmp_path / "newer", rope_parameters={"rope_type": "default", "rope_theta": 1e4}
    )
    overrides = ["--hf-overrides", json.dumps({"rope_scaling": yarn})]
    overrides += ["--hf_overrides.rope_theta", "1e6"]
    answers = []
    for model, flags in (edited, []), (newer, overrides), (newer, []):
        with serve(model, *ALONE, *flags) as server:
            answers.append(server.answer(prompt="one two three four"))
    assert answers[0] == answers[1] != answers[2]


def test_workers_with_other_overrides_do_not_serve_together(tiny_model):
    with Cluster(tiny_model) as cluster:
        head = cluster.start_router("--hf-overrides.max_position_embeddings", "8K")
        cluster.wait_live()
        assert cluster.get("/v1/models").json["data"][0]["max_model_len"] == 8192
        cluster.start_decoded()
        cluster.wait_ready()
        other = cluster.start_prefilld("--hf-overrides.rope_theta=1e6")
        wait_for(lambda: "rope_theta" in head.log + other.log, "the refusal")
        assert all(pair["state"] != "ready" for pair in cluster.view()["pairs"])
        other.stop()


@pytest.mark.parametrize(("source", "length"), [("auto", 5), ("vllm", 3)])
def test_overridden_defaults_apply_to_requests(tmp_path, source, length):
    write_checkpoint(tmp_path)
    (tmp_path / "generation_config.json").write_text('{"temperature": 2, "max_new_tokens": 5}')
    overrides = {"temperature": 0} | ({"max_new_tokens": 3} if source == "vllm" else {})
    flags = ["--generation-config", source, "--override-generation-config", json.dumps(overrides)]
    with serve(tmp_path, *ALONE, *flags) as server:
        fields = {"messages": HELLO, "ignore_eos": True, "return_token_ids": True}
        plain, greedy = server.chat(**fields), server.chat(**fields, temperature=0)
    assert plain["choices"] == greedy["choices"]
    assert plain["usage"]["completion_tokens"] == length


def test_a_seed_repeats_a_servers_samples_and_no_seed_does_not(tiny_model):
    def samples(*flags):
        with serve(tiny_model, *ALONE, *flags) as server:
            fields = {"prompt": "a", "temperature": 2, "max_tokens": 16, "ignore_eos": True}
            return [tuple(server.answer(**fields)["token_ids"]) for _ in range(2)]

    seeded = samples("--seed", 0)
    assert samples("--seed", 0) == seeded
    assert len({*seeded, *samples("--seed", 1), *samples(), *samples()}) == 8


def test_the_tokenizer_and_the_template_may_come_from_another_folder(tmp_path):
    model, other = write_checkpoint(tmp_path / "model"), tmp_path / "other"
    (model / "tokenizer.json").unlink()
    other.mkdir()
    write_tokenizer(other, chat_template="ab")
    with serve(model, *ALONE, "--tokenizer", other) as server:
        reply = server.chat(messages=HELLO, max_tokens=1, return_token_ids=True)
        assert reply["prompt_token_ids"] == [AB]
        [words] = children(server.process).values()
        assert flag_value(words, "--tokenizer") == str(other)
    failed = run("baton", "serve", model, "--port=0", "--tokenizer", tmp_path / "absent")
    assert failed.returncode == 1 and "--tokenizer: cannot open" in failed.stderr


def test_downloads_follow_the_flags(tiny_model, tmp_path):
    files = read_files(tiny_model)
    hub = MockHub()
    try:
        hub.token = "hf_s3cret"
        first = hub.publish(files)
        second = hub.publish(files | {"chat_template.jinja": b"newer"})
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "no_proxy": "127.0.0.1"}
        env |= {"HF_HUB_CACHE": str(tmp_path / "unused"), "HF_TOKEN": "hf_other"}
        flags = ["--revision", first, "--tokenizer-revision", second, "--hf-token", hub.token]
        with serve(NAME, *ALONE, *flags, "--download-dir", tmp_path / "dir", env=env) as server:
            assert rendered(server, messages=HELLO) == "newer"
    finally:
        hub.close()
    [weights] = tmp_path.glob("*/*/snapshots/*/model.safetensors")
    assert weights == tmp_path / "dir/models--org--model/snapshots" / first / weights.name


@pytest.mark.parametrize(
    ("flags", "pages"),
    [
        ("", 2**30 // TOKEN_BYTES // 128),
        ("--kv-cache-memory-bytes 4m --block-size 16", 4_000_000 // TOKEN_BYTES // 16),
        ("--kv-cache-memory-bytes 4m --num-gpu-blocks-override 7", 7),
    ],
)
def test_the_pools_size(tiny_model, flags, pages):
    env = {"VLLM_CPU_KVCACHE_SPACE": "1\r"}
    with serve(tiny_model, *ALONE, *flags.split(), env=env) as server:
        assert pool_pages(server) == {"decode": pages}


@pytest.mark.parametrize(
    ("space", "message"),
    [("40GB", "give a number of GiB"), ("-1", "give a number of GiB"), ("1e-9", "one page takes")],
)
def test_a_wrong_size_is_named(tiny_model, space, message):
    failed = run("baton", "serve", tiny_model, "--port=0", env={"VLLM_CPU_KVCACHE_SPACE": space})
    assert failed.returncode == 1
    assert re.search(f"VLLM_CPU_KVCACHE_SPACE .*{message}", failed.stderr)


@pytest.mark.parametrize(
    ("env", "flags", "listens", "dialled"),
    [
        ("VLLM_HOST_IP=10.9.0.1", "", "127.0.0.1", None),
        ("GLOO_SOCKET_IFNAME=absent0", "", "127.0.0.1", None),
        ("VLLM_HOST_IP=10.9.0.1 GLOO_SOCKET_IFNAME=lo", "KEY", "10.9.0.1", "10.9.0.1"),
        ("GLOO_SOCKET_IFNAME=lab0,lo", "KEY", "10.9.0.1", "10.9.0.1"),
        ("VLLM_HOST_IP=10.9.0.1", "KEY --kv-listen 0.0.0.0:0", "0.0.0.0", "10.9.0.1"),
        ("VLLM_HOST_IP=10.9.0.1", "KEY --kv-listen 127.0.0.2:0", "127.0.0.2", None),
    ],
)
def test_kv_leaves_loopback_only_with_the_key(tiny_model, key, env, flags, listens, dialled):
    flags = flags.replace("KEY", " ".join(map(str, key))).split()
    env = dict(pair.split("=") for pair in env.split())
    with two_hosts() as (near, _), near, serve(tiny_model, *ALONE, *flags, env=env) as server:
        log = server.process.log
    assert re.findall(r"receiving KV at (.*):", log) == [listens]
    assert re.findall(r"will dial ([\d.]+):", log) == ([dialled] if dialled else [])
    assert ("is ignored: without --cluster-key-file" in log) == (not flags)


def test_help_all_adds_vllms_flags():
    assert "--swap-space" not in run("baton", "serve", "--help").stdout
    assert "--swap-space" in run("baton", "serve", "--help=all").stdout


@pytest.mark.parametrize(
    "words", [["--api-key=one", "SESAME"], ["--api-key SESAME"], ["--api-key:SESAME"]]
)
def test_a_mistyped_key_is_not_shown(tiny_model, words):
    result = run("baton", "serve", tiny_model, *words)
    assert result.returncode == 2
    assert "--api-key" in result.stderr and "SESAME" not in result.stderr


@pytest.mark.parametrize("rest", [".reasoning_parser=qwen3", '={"reasoning_parser": "qwen3"}'])
def test_a_parser_in_the_structured_outputs_config_is_not_ignored(tiny_model, rest):
    result = run("baton", "serve", tiny_model, f"--structured-outputs-config{rest}")
    assert result.returncode == 2 and "--reasoning-parser" in result.stderr
