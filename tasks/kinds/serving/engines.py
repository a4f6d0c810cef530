"""What particular servers need in their command line and their environment."""

from collections.abc import Collection, Mapping
from pathlib import PurePath

_TRANSFORMERS = ["{python}", "-m", "transformers.cli.transformers", "serve", "{model}"]
BATCHING = "--continuous-batching"
# Left to themselves, vLLM and TGI listen on every interface, and vLLM and SGLang report no cached tokens.
# SGLang and llama.cpp then have no page of metrics.
_OPTIONS = {
    "vllm": (["--host", "{host}"], ["--enable-prompt-tokens-details"]),
    "sglang": (["--enable-cache-report"], ["--enable-metrics"]),
    "llama-server": (["--metrics"],),
    "text-generation-launcher": (["--hostname", "{host}"],),
}
_MODULES = {"vllm.entrypoints.openai.api_server": "vllm", "sglang.launch_server": "sglang"}
_THREAD_VARIABLES = {"OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"}


def default_command(*, has_one_gpu: bool) -> list[str]:
    """Continuous batching keeps its cache on one device, and on a CPU it would claim most of the node's memory."""
    return [*_TRANSFORMERS, "--host", "{host}", "--port", "{port}", *[BATCHING] * has_one_gpu]


def completed(command: list[str]) -> list[str]:
    """Add the options that a known server needs, except those that the command has decided."""
    module = command[2] if command[1:2] == ["-m"] and command[2:] else ""
    engine = _MODULES.get(module) or PurePath(command[0]).name
    given = {word.partition("=")[0].replace("_", "-").replace("--no-", "--") for word in command}
    return command + [word for option in _OPTIONS.get(engine, ()) if option[0] not in given for word in option]


def without_threads(env: Mapping[str, str], own: Collection[str]) -> dict[str, str]:
    """Drop the rank's thread counts, but not the step's `own`. vLLM serves with one thread only if none is set."""
    return {name: value for name, value in env.items() if name in own or name not in _THREAD_VARIABLES}
