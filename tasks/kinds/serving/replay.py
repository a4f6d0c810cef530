"""Prompts with the times, lengths and shared blocks of a recorded trace."""

import hashlib
import random
from array import array
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate

from benchloom._core.errors import InputError
from benchloom._core.rows import Details, Flag, Note, Row
from benchloom._core.trial import Trial
from benchloom.tasks.kinds.serving.config import MOST_REQUESTS, MOST_TOKENS, OWN_WORDS, PER_TRIAL, Serving
from benchloom.tasks.kinds.serving.prompts import Ask, Prompt, Prompts, said
from benchloom.tasks.kinds.serving.sharing import shared_lengths
from benchloom.tasks.kinds.serving.traces import ID_BYTES, Trace, read_trace
from benchloom.tasks.kinds.serving.words import WORDS, some_words

_POOL_WORDS = 2**16
_SHORTEST_PERIOD_SECONDS = 0.001


class Replay(Prompts):
    def __init__(self, trial: Trial, config: Serving) -> None:
        super().__init__(trial, config)
        trace = read_trace(str(config.trace), config.block_tokens, skip_broken_rows=config.skip_broken_rows)
        self._trace, self._filler = trace, _Filler(config.seed)
        self._places, self._empty_rows = _chosen(trace, config)
        self._shared = shared_lengths([trace.blocks[place] for place in self._places])
        requests, self._span = len(self._places), trace.seconds[self._places[-1]] - trace.seconds[self._places[0]]
        if config.speed == "auto" and not self._span:
            raise InputError(f"All requests of {config.trace} come at once, so no speed changes them. Widen window.")
        # A lap ends one mean gap after its last request.
        self._seconds = max(self._span * requests / max(1, requests - 1), _SHORTEST_PERIOD_SECONDS)
        self.period = requests, self._seconds
        longest = self._scaled(max(trace.outputs[place] for place in self._places), config.max_output_tokens)
        self.output_tokens = min(self.output_tokens, longest)

    def facts(self) -> Iterator[Row]:
        trace, config, requests = self._trace, self._config, len(self._places)
        facts = {"format": trace.format.name, "requests": requests, "span_seconds": self._span}
        facts |= {"empty_rows": self._empty_rows, "broken_rows": trace.broken_rows}
        sides = {"input": (trace.inputs, config.max_input_tokens), "output": (trace.outputs, config.max_output_tokens)}
        for side, (lengths, cap) in sides.items():
            whole = array("I", (self._scaled(lengths[place]) for place in self._places))
            excess = array("I", (length - cap for length in whole if cap and length > cap))
            facts |= {f"{side}_tokens": sum(whole) - sum(excess), f"{side}s_cut": len(excess)}
            facts[f"{side}_tokens_cut"] = sum(excess)
            if excess:
                share = f"{sum(excess) / sum(whole):.1%} of the {side} tokens"
                yield Note(f"max_{side}_tokens cut {len(excess):,} of {requests:,} requests, and {share}")
                yield Flag("capped-lengths")
        if self._empty_rows:
            yield Flag("empty-rows")
        if trace.broken_rows:
            yield Flag("broken-rows")
        yield Details({"trace": facts})

    def offsets(self, requests: int, rate: float, seed: str) -> Sequence[float]:
        places, seconds, speed = self._places, self._trace.seconds, rate * self._seconds / len(self._places)
        laps = (divmod(number, len(places)) for number in range(requests))
        return array("d", ((lap * self._seconds + seconds[places[n]] - seconds[places[0]]) / speed for lap, n in laps))

    @cached_property
    def _longest(self) -> Prompt:
        index = max(range(len(self._places)), key=lambda index: self._trace.inputs[self._places[index]])
        return self._ask(index, "").prompt

    def _ask(self, place: int, salt: str) -> Ask:
        lap, index = divmod(place, len(self._places))
        trace, config, row = self._trace, self._config, self._places[index]
        tokens = self._scaled(trace.inputs[row], config.max_input_tokens)
        output = self._scaled(trace.outputs[row], config.max_output_tokens)
        ids = b"" if config.unique_prompts is True else trace.blocks[row]
        words = max(OWN_WORDS, self._words(tokens))
        text = self._text(ids, words, f"{salt if config.unique_prompts else config.seed} {lap}", index)
        shared = self._block_end(self._shared[index] // ID_BYTES) if config.unique_prompts == PER_TRIAL else 0
        return Ask(said(text), min(1, shared / words) if config.unique_prompts else None, output, tokens)

    def _text(self, ids: bytes, words: int, salt: str, index: int) -> str:
        """A block's text follows from its id and all ids before it. What no id covers is the request's own."""
        name, parts, done = hashlib.blake2b(salt.encode(), digest_size=16), [], 0
        for number in range(1, len(ids) // ID_BYTES + 1):
            name.update(ids[(number - 1) * ID_BYTES : number * ID_BYTES])
            if (end := min(words, self._block_end(number))) > done:
                parts.append(self._filler.text(name.digest(), end - done))
                done = end
        if words > done:
            name.update(f"request {index}".encode())
            parts.append(self._filler.text(name.digest(), words - done))
        return " ".join(parts)

    def _block_end(self, blocks: int) -> int:
        return self._words(blocks * self._trace.format.block_tokens * self._config.length_scale)

    def _words(self, tokens: float) -> int:
        """How many words make a prompt that long. The chat template takes the place of the first ones."""
        return max(0, round((tokens - self.habits.template_tokens) / self.habits.tokens_per_word))

    def _scaled(self, tokens: int, cap: int | None = None) -> int:
        return min(max(1, round(tokens * self._config.length_scale)), cap or MOST_TOKENS)


class _Filler:
    """Cuts text out of one long string, which is far quicker than drawing each word."""

    def __init__(self, seed: int) -> None:
        words = some_words(_POOL_WORDS, random.Random(seed)) * 2
        self._pool = "".join(f" {word}" for word in words)
        self._starts = array("I", accumulate((1 + len(word) for word in words), initial=0))

    def text(self, name: bytes, words: int) -> str:
        """Texts with different names differ within their first words."""
        opening = [WORDS[byte % len(WORDS)] for byte in name[: min(words, OWN_WORDS)]]
        laps, rest = divmod(words - len(opening), _POOL_WORDS)
        first = int.from_bytes(name[OWN_WORDS:], "big") % _POOL_WORDS
        return " ".join(opening) + "".join(
            self._pool[self._starts[first] : self._starts[first + length]] for length in [*[_POOL_WORDS] * laps, rest]
        )


def _chosen(trace: Trace, config: Serving) -> tuple["array[int]", int]:
    """The window's rows in the order of their times, and how many more had no input or no output."""
    origin, (start, end) = min(trace.seconds, default=0), config.window or (0, float("inf"))
    inside = array("I", (row for row, time in enumerate(trace.seconds) if start <= round(time - origin, 6) < end))
    needs_output = config.api != "embeddings"
    whole = [row for row in inside if trace.inputs[row] and (trace.outputs[row] or not needs_output)]
    places = array("I", sorted(whole, key=trace.seconds.__getitem__)[: config.requests])
    if not places:
        span = max(trace.seconds, default=0) - origin
        where = f" in the window. Its {len(trace.seconds):,} rows span {span:,.0f} s" if config.window else ""
        raise InputError(f"The trace {config.trace} has no request{where}.")
    if len(places) > MOST_REQUESTS:
        raise InputError(f"{config.trace} has over {MOST_REQUESTS:,} requests. Choose some with window or requests.")
    return places, len(inside) - len(whole)
