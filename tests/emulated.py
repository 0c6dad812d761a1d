"""The real programs on emulated GPUs (see emulator/README.md), and how their answers are judged."""

from contextlib import contextmanager

from harness import PROJECT, serve

EMULATED_BIN = PROJECT / "build/emulated/bin"

# The emulation is slow, and a worker rehearses a step for each size of batch when it starts.
PAGE = 16
SHAPE = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
SHAPE |= {"num_key_value_heads": 1, "max_position_embeddings": 7 * PAGE}
LIMITS = ["--block-size", PAGE, "--max-num-seqs", 8, "--max-num-batched-tokens", 2 * PAGE]

# For a log-probability, where logits deviate by 3. Over these tests the error averages 0.02, and
# the largest is 0.17.
TOLERANCE = 0.3


def showing(cards):
    """The environment of a host with these cards, as in "T4,T4"."""
    visible = ",".join(map(str, range(len(cards.split(",")))))
    return {"EMULATED_GPU": cards, "CUDA_VISIBLE_DEVICES": visible}


@contextmanager
def gpu_server(model, *flags, cards="H100", env=None, sound=True):
    """`baton serve`. If the cards are sound, no kernel may have been switched off."""
    env = showing(cards) | (env or {})
    with serve(model, *LIMITS, *flags, env=env, programs=EMULATED_BIN) as server:
        assert "(Emulated " in server.process.log
        assert not sound or "SWITCHED OFF" not in server.process.log
        yield server
        server.wait_clean()


def assert_near(judge, batch, answers, tolerance=TOLERANCE):
    """The judge gives each token about the log-probability that it came with. If the request is
    plainly greedy, the judge also finds it about the likeliest."""
    for request, answer in zip(batch, answers, strict=True):
        prompt, start = request["prompt"] + answer["token_ids"], len(request["prompt"])
        scored = judge.answer(prompt=prompt, echo=True, max_tokens=0)["logprobs"]
        is_greedy = not request.keys() & {"temperature", "logit_bias"}
        for found, expected, top in zip(
            answer["logprobs"]["token_logprobs"],
            scored["token_logprobs"][start:],
            scored["top_logprobs"][start:],
            strict=True,
        ):
            assert abs(found - expected) <= tolerance
            assert not is_greedy or max(top.values()) - expected <= 2 * tolerance
