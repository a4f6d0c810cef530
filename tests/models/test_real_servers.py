"""The `serving` kind against `transformers serve` and llama.cpp, with tiny random models."""

import shutil

import pytest
import tiny_gguf
from servings import Served


@pytest.mark.parametrize("api", ["chat", "completions"])
def test_transformers_serve_is_the_default_server(llama, api):
    named = {"tokenizer": llama} if api == "completions" else {}
    ran = Served(model=llama, api=api, input_tokens=20, output_tokens=12, concurrency=2, requests=4, **named)
    assert (ran.error, ran.flags) == (None, set())
    assert ran.details["length_fields"] == ["max_tokens", "generation_config"]
    # A byte is a token. The template adds two tokens, "user" and two line ends, and a plain text gets <s>.
    assert {(each.input_tokens, each.output_tokens) for each in ran.requests} == {(28 if api == "chat" else 21, 12)}
    assert min(ran.figures.tokens_per_second, ran.figures.ttft_p50_seconds, ran.figures.startup_seconds) > 0


@pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama.cpp")
@pytest.mark.parametrize(("keys", "flags"), [({}, set()), ({"unique_prompts": False}, {"cache-hits"})])
def test_llama_cpp_counts_and_times_as_the_client_does(tmp_path, keys, flags):
    (tmp_path / "prompts.txt").write_text("Tell me all that you know about the far side of the moon.\n")
    server = ["llama-server", "-m", "{model}", "--host", "{host}", "--port", "{port}", "--threads", "1", "--offline"]
    model = tiny_gguf.write(tmp_path / "tiny.gguf")
    ran = Served(model=model, server=server, data="prompts.txt", output_tokens=24, requests=5, **keys)
    assert (ran.error, ran.flags, ran.details["length_fields"]) == (None, flags, ["max_tokens", "ignore_eos"])
    for each in ran.requests:
        assert (each.output_tokens, each.finish_reason) == (24, "length")
        # The client's spans hold the server's own. benchmarks/serving.py measures how closely.
        assert each.ttft_seconds > each.server_prefill_seconds > 0
        assert each.latency_seconds > each.server_prefill_seconds + each.server_decode_seconds
