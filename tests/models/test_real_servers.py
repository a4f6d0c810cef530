"""The `serving` kind against `transformers serve` and llama.cpp, with tiny random models."""

import json
import shutil
from pathlib import Path

import pytest
import tiny_gguf
from servings import Served

pytestmark = pytest.mark.usefixtures("patient_client")

LLAMA_SERVER = ["llama-server", "-m", "{model}", "--host", "{host}", "--port", "{port}", "--threads", "1", "--offline"]
needs_llama_cpp = pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama.cpp")


@pytest.mark.parametrize("api", ["chat", "completions"])
@pytest.mark.slow
def test_transformers_serve_is_the_default_server(llama, api):
    named = {"tokenizer": llama} if api == "completions" else {}
    ran = Served(model=llama, api=api, input_tokens=20, output_tokens=12, concurrency=2, requests=4, **named)
    assert (ran.error, ran.flags) == (None, set())
    assert ran.details["length_fields"] == ["max_tokens", "generation_config"]
    # A byte is a token. The template adds two tokens, "user" and two line ends, and a plain text gets <s>.
    assert {(each.input_tokens, each.output_tokens) for each in ran.requests} == {(28 if api == "chat" else 21, 12)}
    assert min(ran.figures.tokens_per_second, ran.figures.ttft_p50_seconds, ran.figures.startup_seconds) > 0


@needs_llama_cpp
@pytest.mark.parametrize(("keys", "flags"), [({}, set()), ({"unique_prompts": False}, {"cache-hits"})])
def test_llama_cpp_counts_and_times_as_the_client_does(tmp_path, keys, flags):
    (tmp_path / "prompts.txt").write_text("Tell me all that you know about the far side of the moon.\n")
    model = tiny_gguf.write(tmp_path / "tiny.gguf")
    ran = Served(model=model, server=LLAMA_SERVER, data="prompts.txt", output_tokens=24, requests=5, **keys)
    assert (ran.error, ran.flags, ran.details["length_fields"]) == (None, flags, ["max_tokens", "ignore_eos"])
    for each in ran.requests:
        assert (each.output_tokens, each.finish_reason) == (24, "length")
        # The client's spans hold the server's own. benchmarks/serving.py measures how closely.
        assert each.ttft_seconds > each.server_prefill_seconds > 0
        assert each.latency_seconds > each.server_prefill_seconds + each.server_decode_seconds


def on_llama_cpp(rows, *options, **keys):
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    ran = Served(model=tiny_gguf.write(Path("tiny.gguf").absolute()), server=[*LLAMA_SERVER, *options], **keys)
    assert (ran.error, ran.details.get("has_server_metrics")) == (None, True)
    return ran, ran.rows("from server_stages")[0]


@pytest.mark.slow
@needs_llama_cpp
def test_llama_cpp_caches_a_conversations_earlier_turns():
    turns = [{"role": role, "content": "Tell me more of it."} for role in ("user", "assistant") * 3]
    ran, server = on_llama_cpp([{"messages": turns}], data="rows.jsonl", sessions=True, requests=3)
    first, second, third = ran.requests
    assert (ran.flags, [each.turn for each in ran.requests], server.output_tokens) == (set(), [1, 2, 3], 12)
    assert (second.cached_tokens >= first.input_tokens, third.cached_tokens >= second.input_tokens) == (True, True)


@pytest.mark.slow
@needs_llama_cpp
def test_llama_cpp_counts_a_replay_as_it_was_recorded():
    rows = [
        {"timestamp": 200 * n, "input_length": 800, "output_length": 2 + n, "hash_ids": [0, 1 + n]} for n in range(4)
    ]
    ran, server = on_llama_cpp(rows, "--parallel", "1", trace="rows.jsonl", output_tokens=128)
    assert ([each.output_tokens for each in ran.requests], server.output_tokens) == ([2, 3, 4, 5], 14)
    # This model has a token for each byte, so the words' lengths leave some noise.
    assert [each.input_tokens for each in ran.requests] == pytest.approx([800] * 4, rel=0.12)
    assert ran.figures.cached_share == pytest.approx(ran.figures.ideal_cached_share, abs=0.06)


@pytest.mark.slow
@needs_llama_cpp
def test_llama_cpp_makes_embeddings():
    keys = {"api": "embeddings", "data": "rows.jsonl", "output_tokens": 128, "batch_size": 2, "unique_prompts": False}
    ran, _ = on_llama_cpp([{"text": "The far side."}], "--embeddings", "--pooling", "mean", requests=3, **keys)
    assert (ran.flags, [each.input_tokens for each in ran.requests]) == (set(), [26] * 3)
