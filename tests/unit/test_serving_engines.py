"""What a server that a `serving` step starts is given: its command, its environment and its weights."""

import pickle

import httpx
import paced_server
import pytest
from servings import Served, planned

from benchloom._campaign.inputs import hub_inputs
from benchloom._core.errors import InputError
from benchloom._core.hub import model_files
from benchloom.tasks.kinds.serving import run

THREADS = {"OMP_NUM_THREADS": "8", "MKL_NUM_THREADS": "8", "RAYON_NUM_THREADS": "8"}
VLLM = ["vllm", "serve", "{model}", "--port", "{port}"]


def placed(gpus=1, **keys):
    """The config as a rank gets it."""
    config = planned(**keys).trials[0].case.config
    return pickle.loads(pickle.dumps(config.model_copy(update={"gpus": gpus, "threads": config.threads or 8})))


@pytest.mark.parametrize(
    ("keys", "kept"),
    [
        ({"server": VLLM}, []),
        ({}, []),
        ({"gpus": 0}, [*THREADS]),
        ({"server": VLLM, "threads": 8}, [*THREADS]),
        ({"server": VLLM, "env": {"OMP_NUM_THREADS": "8"}}, ["OMP_NUM_THREADS"]),
        ({"server": VLLM, "runtime_env": {"env_vars": {"MKL_NUM_THREADS": "8"}}}, ["MKL_NUM_THREADS"]),
    ],
)
def test_a_server_gets_only_the_thread_counts_that_the_step_sets(keys, kept):
    assert list(placed(**keys).server_environment({"PATH": "/bin"} | THREADS)) == ["PATH", *kept]


@pytest.mark.parametrize(
    ("server", "added"),
    [
        (VLLM, ["--host", "{host}", "--enable-prompt-tokens-details"]),
        (["/opt/bin/vllm", *VLLM[1:], "--host=::1", "--no-enable_prompt_tokens_details"], []),
        (["{python}", "-m", "sglang.launch_server", "--port", "{port}"], ["--enable-cache-report", "--enable-metrics"]),
        (["llama-server", "-m", "{model}", "--port", "{port}"], ["--metrics"]),
        (["text-generation-launcher", "--port", "{port}"], ["--hostname", "{host}"]),
        (["docker", "run", "image", *VLLM], []),
    ],
)
def test_known_servers_stay_on_loopback_and_report_their_cache(server, added):
    assert placed(server=server).command == server + added


def test_the_default_server_batches_on_a_gpu_and_never_leaves_loopback():
    assert ["--continuous-batching" in placed(gpus).command for gpus in (0, 1, 2)] == [False, True, False]
    with pytest.raises(InputError, match="stays on loopback"):
        planned(nodes=2)


def test_a_server_of_the_users_own_finds_mistrals_weights_fetched():
    names = ["config.json", "consolidated.safetensors", "model.safetensors", "params.json"]
    wanted = [hub_inputs(placed(model="org/name", **keys))[0][1] for keys in ({"server": VLLM}, {})]
    own, default = (model_files(names, weights=each.weights, consolidated=each.consolidated) for each in wanted)
    assert (own, set(own) - set(default)) == (names, {"consolidated.safetensors"})


def test_a_server_with_no_health_page_has_started_once_it_has_loaded_its_model(monkeypatch):
    def once_started(trial, config, url, prompts):
        pages.append(httpx.get(url.replace("/v1", "/metrics"), timeout=120).text)
        return driver(trial, config, url, prompts)

    driver, pages = run.Driver, []
    monkeypatch.setattr(run, "Driver", once_started)
    ran = Served(server=paced_server.command(lazy=True, loading=1, metrics=True), requests=1, warmup=0)
    assert 'generation_tokens_total{engine="0"} 1\n' in pages[0]  # That was before the trial's first request.
    assert ran.figures.startup_seconds > 1
    assert {each.status for each in ran.rows("from requests")} == {"ok"}
