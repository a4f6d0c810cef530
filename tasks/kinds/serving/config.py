"""The keys of `serving`."""

import math
import os
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from benchloom._core.data_source import Data, DataForms
from benchloom._core.hub import HubModel
from benchloom._core.inputs import File, HubInput, Input, Reads, Tokenizer, local_files
from benchloom._core.kinds import Kind
from benchloom._core.paths import paths
from benchloom._core.step import Count, Natural, Seconds, Strict
from benchloom._core.summary_table import SummaryTable
from benchloom._core.unions import must_be
from benchloom.tasks.kinds.serving.engines import completed, default_command, without_threads
from benchloom.tasks.packing.config import Columns
from benchloom.tasks.processes.placeholders import names_in
from benchloom.tasks.processes.step import Arguments, ProgramStep

RANDOM = "random"
PER_TRIAL = "trial"
MOST_REQUESTS, MOST_TOKENS, MOST_USERS = 10**6, 10**7, 50_000
OWN_WORDS = 4  # Those that open a prompt, and keep it out of a server's cache.
_OWN_FIELDS = ("stream", "messages", "prompt", "input", "n", "max_tokens", "max_completion_tokens")
_CLASHES = (
    ("url", "server"),
    ("concurrency", "rate"),
    ("requests", "duration"),
    ("price_per_hour", "price_per_gpu_hour"),
    *(("trace", key) for key in ("concurrency", "rate", "duration")),
)
_TRACE_KEYS = ("speed", "window", "block_tokens", "length_scale", "max_input_tokens", "max_output_tokens")


def _address(value: str) -> str:
    """No message repeats it, as it may hold a key."""
    parts = urlsplit(value)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("this is no address of an API. Write it like http://127.0.0.1:8000/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("the results store the url, so it may have no password and no query. Use api_key_env")
    return value


def _url(value: str) -> str:
    base = re.sub(r"((/chat)?/completions|/embeddings)$", "", _address(value).rstrip("/"))
    return base if urlsplit(base).path else f"{base}/v1"


def _variable(value: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", value):
        raise ValueError("give the name of a variable in capitals, such as OPENAI_API_KEY, and not the key itself")
    return value


def _model(value: str, info: ValidationInfo) -> str:
    """To a running server it is only a name. One that the step starts may load a file or a folder."""
    if "url" not in info.data or info.data["url"]:
        return value
    if found := next(filter(os.path.exists, paths(info).candidates(value)), None):
        return os.path.normpath(found)
    if value.startswith(("/", ".", "~")):
        raise ValueError(f"there is no file or folder {paths(info).candidates(value)[0]}")
    return value


def _model_inputs(key: str, model: str, config: "Serving") -> Iterable[Input | HubInput]:
    if model.startswith("/") and "model" in names_in(config.command):
        return local_files(key, model) if config.server else [Input(key, (model,), "model")]
    return [HubInput(key, HubModel(model, weights=True, consolidated=bool(config.server)))] if config.is_on_hub else []


def _data(value: Any, check_files: ValidatorFunctionWrapHandler) -> Any:
    return value if value == RANDOM else check_files(value)


def _metrics_page(value: bool | str) -> bool | str:
    return _address(value) if isinstance(value, str) else value


def _window(value: list[float]) -> list[float]:
    if len(value) != 2 or value[0] >= value[1]:
        raise ValueError("give a start and a later end, counted from the trace's first request, such as [0, 10m]")
    return value


def _offset(value: Any, check: ValidatorFunctionWrapHandler) -> Any:
    return 0.0 if re.fullmatch(r"0+(\.0+)? ?(ms|s|m|h)?", str(value)) else check(value)


def _body(fields: dict[str, Any]) -> dict[str, Any]:
    for name in fields.keys() & set(_OWN_FIELDS):
        raise ValueError(f"Benchloom decides '{name}' itself. Remove it")
    return fields


class Limits(Strict):
    ttft: Seconds | None = None
    tpot: Seconds | None = None
    latency: Seconds | None = None

    @model_validator(mode="after")
    def _check_some(self) -> Self:
        if not (self.ttft or self.tpot or self.latency):
            raise ValueError("this limits nothing. Give ttft, tpot or latency, as in {ttft: 500ms}")
        return self


Price = Annotated[float, Field(ge=0)]
Requests = Annotated[int, Field(ge=1, le=MOST_REQUESTS)]
Tokens = Annotated[int, Field(ge=1, le=MOST_TOKENS)]
Positive = Annotated[float, Field(gt=0)]
Offset = Annotated[Seconds, WrapValidator(_offset, json_schema_input_type=Annotated[float, Field(ge=0)] | str)]


class Serving(ProgramStep):
    reports = (
        *("max_rate_per_second", "requests_per_second", "tokens_per_second", "goodput_per_second", "error_share"),
        *(f"{name}_p{share}_seconds" for name in ("ttft", "tpot", "latency", "gap") for share in (50, 99)),
        *("first_answer_p50_seconds", "good_share", "cached_share", "client_lag_p99_seconds", "startup_seconds"),
        *("max_concurrency", "max_speed", "ideal_cached_share", "joules_per_token"),
    )
    summary_table = SummaryTable(
        columns={
            "tokens_per_second": "speed",
            "ttft_p99_seconds": "TTFT p99",
            "tpot_p99_seconds": "TPOT p99",
            "good_share": "in limits",
            "cost_per_million_tokens": "cost of 1M tokens",
            "joules_per_token": "energy of a token",
        },
        sentence="The highest rate that kept the limits for 99% of requests is {max_rate_per_second}.",
        view="serving_summary",
    )
    _load_keys: ClassVar[tuple[str, ...]] = ("concurrency", "rate", "speed")
    by_products = ("requests_per_second", "client_lag_p99_seconds", "startup_seconds")
    neutral_keys = (
        "api_key_env",
        "server_wait",
        "price_per_hour",
        "price_per_gpu_hour",
        "server_gpus",
        "server_metrics",
    )

    url: Annotated[str, AfterValidator(_url)] | None = None
    model: Annotated[str, Field(min_length=1), AfterValidator(_model), Reads(_model_inputs)]
    server: Arguments = Field(default_factory=list)
    server_wait: Seconds = 900
    server_gpus: Count | None = None
    server_metrics: Annotated[bool | str, must_be("true, false or a URL"), AfterValidator(_metrics_page)] = True
    api: Literal["chat", "completions", "embeddings"] = "chat"
    api_key_env: Annotated[str, AfterValidator(_variable)] | None = None
    body: Annotated[dict[str, JsonValue], AfterValidator(_body)] = Field(default_factory=dict)
    stall_timeout: Seconds = 120

    data: Annotated[Data, WrapValidator(_data, json_schema_input_type=DataForms)] = RANDOM
    columns: Columns = Field(default_factory=dict)
    skip_broken_rows: bool = False
    tokenizer: Tokenizer | None = None
    input_tokens: Tokens = 128
    prefix_tokens: Natural = 0
    unique_prompts: Annotated[bool | Literal["trial"], must_be("trial, true or false")] = True
    output_tokens: Tokens = 128
    ignore_eos: bool = True
    batch_size: Annotated[int, Field(ge=1, le=2048)] = 1

    sessions: bool = False
    think_time: Offset | None = None
    history: Literal["live", "recorded"] = "live"

    trace: File | None = None
    speed: Annotated[Positive | Literal["auto"], must_be("a factor above 0, or auto")] = 1.0
    window: Annotated[list[Offset], AfterValidator(_window)] | None = None
    block_tokens: Tokens | None = None
    length_scale: Positive = 1.0
    max_input_tokens: Tokens | None = None
    max_output_tokens: Tokens | None = None

    concurrency: Annotated[
        Annotated[int, Field(ge=1, le=MOST_USERS)] | Literal["auto"] | None,
        must_be(f"a number of users from 1 to {MOST_USERS:,}, or auto"),
    ] = None
    rate: Annotated[
        Annotated[float, Field(gt=0)] | Literal["auto"] | None,
        must_be("a number of requests a second above 0, or auto"),
    ] = None
    requests: Requests | None = None
    duration: Seconds | None = None
    warmup: Annotated[int, Field(ge=0, le=MOST_REQUESTS)] | None = None
    limits: Limits | None = None
    error_rate: Annotated[float, Field(ge=1e-6, le=0.5)] = 0.05
    price_per_hour: Price | None = None
    price_per_gpu_hour: Price | None = None

    _sets_threads: bool = False  # By the time a rank reads `threads`, the cluster has filled it in.

    @classmethod
    def takes_gpu(cls, settings: Mapping[str, Any]) -> bool:
        return not settings.get("url") or super().takes_gpu(settings)

    @property
    def command(self) -> list[str]:
        """The command line that starts the server. It is empty for a server that is running."""
        if self.server:
            return completed(self.server)
        return [] if self.url else default_command(has_one_gpu=self.gpus == 1)

    def server_environment(self, env: Mapping[str, str]) -> Mapping[str, str]:
        """A server chooses its own number of threads. The default one on a CPU keeps to the trial's cores."""
        if self._sets_threads or not (self.server or self.gpus):
            return env
        return without_threads(env, self.own_variables)

    @property
    def is_on_hub(self) -> bool:
        """Whether the server loads `model` from the hub. A user's own server may know a plain name from elsewhere."""
        form = r"\w[\w.-]*/\w[\w.-]*" if self.server else r"(\w[\w.-]*/)?\w[\w.-]*"
        return "model" in names_in(self.command) and bool(re.fullmatch(form, self.model))

    @property
    def commands(self) -> list[list[str]]:
        return [self.server] if self.server else []

    @property
    def placeholders(self) -> Collection[str]:
        return "model", "host", "port", "gpus", "threads", "seed", "python"

    @property
    def required_programs(self) -> list[str]:
        return self.programs

    @property
    def users(self) -> int:
        return self.concurrency if isinstance(self.concurrency, int) else 1

    @property
    def is_search(self) -> bool:
        return "auto" in (self.rate, self.speed, self.concurrency)

    def requests_at(self, rate: float | None, turns: float = 1) -> int | None:
        """How many to send. In a closed loop with a `duration`, only the server's speed tells."""
        if self.duration:
            return max(1, round(rate * self.duration)) if rate else None
        # Each user gets as many, or the last round would leave the server half idle.
        return self.requests or min(MOST_REQUESTS, self.users * math.ceil(max(4 * turns, 200 / self.users)))

    @model_validator(mode="before")
    @classmethod
    def _keep_sharing(cls, given: Any) -> Any:
        """Only data and traces have sharing of their own. The choice is stored, so that a comparison can see it."""
        has_sharing = isinstance(given, dict) and (given.get("trace") or given.get("data", RANDOM) != RANDOM)
        return {"unique_prompts": PER_TRIAL} | given if has_sharing else given

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        for one, other in _CLASHES:
            if getattr(self, one) is not None and getattr(self, other) not in (None, []):
                raise ValueError(f"{one} and {other} exclude each other. Remove one")
        self._check_server()
        self._check_load()
        self._check_trace()
        self._check_prompts()
        self._check_sessions()
        self._check_embeddings()
        self._sets_threads = self.threads is not None
        return self

    def _check_server(self) -> None:
        if self.server and "port" not in names_in(self.server):
            raise ValueError("server must listen on a port that Benchloom chooses. Add '{port}' to its arguments")
        if self.nodes > 1 and not (self.server or self.url):
            raise ValueError(
                "the default server takes no key, so it stays on loopback, where other nodes cannot reach it. "
                "Remove nodes, or give a url, or a server that listens on '{host}'"
            )
        if self.server and self.nodes > 1 and "host" not in names_in(self.server):
            raise ValueError("the other nodes must reach the server. Have it listen on '{host}'")
        if self.url and self.price_per_gpu_hour is not None:
            raise ValueError("the GPUs behind a url are not known. Give the whole server's price, as price_per_hour")
        if self.server_gpus and not self.url:
            raise ValueError("server_gpus is for a url, and a server that the step starts has its gpus. Remove it")

    def _check_load(self) -> None:
        if self.is_search and not self.limits:
            raise ValueError("auto seeks the highest load that keeps limits. Add limits, such as {ttft: 500ms}")
        if self.requests and self.requests < self.users:
            raise ValueError(f"{self.requests} requests cannot keep {self.concurrency} in flight. Raise requests")
        if isinstance(self.rate, float | int) and self.rate * (self.duration or 0) > MOST_REQUESTS:
            raise ValueError(f"rate and duration make over {MOST_REQUESTS:,} requests. Lower one")

    def _check_prompts(self) -> None:
        if self.data != RANDOM:
            for key in self.model_fields_set & {"input_tokens", "prefix_tokens"}:
                raise ValueError(f"{key} is for random prompts, and data gives the prompts here. Remove one")
        elif self.input_tokens - self.prefix_tokens < OWN_WORDS:
            raise ValueError(f"input_tokens includes prefix_tokens, and needs at least {OWN_WORDS} more. Raise it")

    def _check_trace(self) -> None:
        if not self.trace:
            self._refuse(_TRACE_KEYS, "is for a trace. Add trace, or remove it")
        else:
            keys = ("data", "input_tokens", "prefix_tokens", "output_tokens", "sessions", "batch_size")
            self._refuse(keys, "clashes with trace, which gives the requests. To cap lengths, see max_input_tokens")

    def _check_sessions(self) -> None:
        if not self.sessions:
            self._refuse(("think_time", "history"), "is for conversations. Add sessions: true, or remove it")
        elif self.data == RANDOM:
            raise ValueError("sessions needs chats with several turns. Name them as data")

    def _check_embeddings(self) -> None:
        if self.api != "embeddings":
            return self._refuse(("batch_size",), "is for api embeddings. Remove it")
        if not (self.url or self.server):
            raise ValueError("the default server makes no embeddings. Give a url or a server")
        if self.limits and (self.limits.ttft or self.limits.tpot):
            raise ValueError("an embedding comes whole, and has no ttft or tpot. Limit its latency")
        return self._refuse(("sessions", "output_tokens", "max_output_tokens"), "is not for embeddings. Remove it")

    def _refuse(self, keys: Iterable[str], reason: str) -> None:
        for key in keys:
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"{key} {reason}")


_PACKAGES = ("aiohttp", "httpx2", "prometheus_client", "tokenizers")
KIND = Kind(Serving, "benchloom.tasks.kinds.serving.run:serving", needs_torch=False, packages=_PACKAGES)
