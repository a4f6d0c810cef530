"""Reads the events of one streamed reply into its row."""

import json
from bisect import bisect_left, bisect_right
from itertools import accumulate, pairwise
from statistics import median
from typing import Any

from benchloom._core.rows import Request
from benchloom.tasks.kinds.serving.deltas import answer_and_reasoning, tagged_reasoning

SHORTEST_STEP_SECONDS = 0.00025  # No model takes its steps more quickly. Chunks that are closer were sent together.
_CHARACTERS_PER_TOKEN = 4


class ReplyError(Exception):
    def __init__(self, status: str, message: str) -> None:
        super().__init__(message)
        self.status = status


class Reply:
    def __init__(self, row: Request) -> None:
        self._row = row
        self.is_done = False  # The server has sent [DONE].
        self._lengths: list[int] = []  # The characters of each chunk that held text.
        self._counts: list[int | None] = []  # The server's count of tokens at each of those chunks.
        self._answers: list[str] = []  # Each of those chunks, less its reasoning.
        self._blanks: list[float] = []  # When each chunk came that may have held a token with no text.
        self._reasoning_tokens, self._has_shown_reasoning = 0, False

    @property
    def text_chunks(self) -> int:
        return len(self._lengths)

    @property
    def answer(self) -> str:
        """The text that a chat program would keep in its history."""
        text = "".join(self._answers)
        return text[tagged_reasoning(text) :]

    @property
    def hidden_tokens(self) -> int:
        """Tokens of reasoning that the server counted, and did not send."""
        return 0 if self._has_shown_reasoning else min(self._reasoning_tokens, (self._row.output_tokens or 1) - 1)

    @property
    def shown_tokens(self) -> int:
        """About how many tokens the text holds. That is for judging the stream, and is in no figure."""
        characters, total = sum(self._lengths), self._row.output_tokens
        if total and total - self.hidden_tokens <= characters:
            return total - self.hidden_tokens
        return max(self.text_chunks, characters // _CHARACTERS_PER_TOKEN)

    def add(self, name: str, data: str, now: float) -> None:
        if name == "error":
            raise ReplyError("error-event", f"The server reported an error after it had begun: {explanation(data)}")
        if data.strip() == "[DONE]":
            self.is_done = True
        elif data:
            try:
                self._add(json.loads(data), data, now)
            except (ValueError, TypeError, AttributeError, LookupError, OverflowError, RecursionError):
                raise ReplyError("invalid", f"The server sent an event that is no chunk of a reply: {data}") from None

    def add_vectors(self, data: bytes, texts: int, now: float) -> None:
        """Read a whole reply of the embeddings API."""
        try:
            reply = json.loads(data)
            vectors = sum(1 for each in reply["data"] if len(each["embedding"]))
            usage = reply.get("usage")
            self._row.input_tokens = _count(usage, "prompt_tokens") or _count(usage, "total_tokens")
        except (ValueError, TypeError, AttributeError, LookupError, OverflowError, RecursionError):
            said = explanation(data.decode(errors="replace"))
            raise ReplyError("invalid", f"The server sent no embeddings, but {said}") from None
        if vectors != texts:
            raise ReplyError("invalid", f"The server sent {vectors} embeddings for {texts} texts.")
        self._row.ended_seconds = now

    def finish(self) -> None:
        row = self._row
        if not (row.finish_reason or self.is_done):
            raise ReplyError("cut", "The stream ended before the server had finished its reply.")
        if not (row.chunk_seconds or (row.output_tokens and row.finish_reason)):
            raise ReplyError("empty", "The reply held no token.")
        texts = row.chunk_seconds
        if not self._has_shown_reasoning and (reasoning := tagged_reasoning("".join(self._answers))):
            place = bisect_right(list(accumulate(self._lengths)), reasoning)
            row.answer_seconds = texts[place] if place < len(texts) else None
        row.chunk_seconds = self._with_blank_tokens(texts)
        row.ended_seconds = max([row.ended_seconds, *row.chunk_seconds[-1:]])
        row.first_tokens = self._first_tokens(texts)

    def _add(self, chunk: dict[str, Any], data: str, now: float) -> None:
        if chunk.get("error") or chunk.get("object") == "error":
            self.add("error", data, now)
        row = self._row
        if usage := chunk.get("usage"):
            row.input_tokens, row.output_tokens = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
            row.cached_tokens = _count(usage.get("prompt_tokens_details"), "cached_tokens")
            self._reasoning_tokens = _count(usage.get("completion_tokens_details"), "reasoning_tokens") or 0
        if timings := chunk.get("timings"):  # llama.cpp's.
            row.server_prefill_seconds = _seconds(timings, "prompt_ms")
            row.server_decode_seconds = _seconds(timings, "predicted_ms")
        if choices := chunk.get("choices"):
            self._add_choice(choices[0], now, row.output_tokens if usage else None)

    def _add_choice(self, choice: dict[str, Any], now: float, tokens_so_far: int | None) -> None:
        row, reason = self._row, choice.get("finish_reason")
        answer, reasoning = answer_and_reasoning(choice)
        if answer or reasoning:
            row.chunk_seconds.append(now)
            row.ended_seconds = now
            self._lengths.append(len(answer) + len(reasoning))
            self._counts.append(tokens_so_far)
            self._answers.append(answer)
            self._has_shown_reasoning |= bool(reasoning)
        elif not (reason or row.finish_reason) and (self._lengths or not (choice.get("delta") or {}).get("role")):
            self._blanks.append(now)
        if answer and row.answer_seconds is None:
            row.answer_seconds = now
        if reason in ("error", "abort"):
            raise ReplyError("error-event", f"The server ended the reply with the reason '{reason}'.")
        if reason and not row.finish_reason:  # The last tokens may have had no text, so this is the true end.
            row.finish_reason, row.ended_seconds = str(reason), now

    def _with_blank_tokens(self, texts: list[float]) -> list[float]:
        """An empty chunk is a token if the server's count has room for it. If not, it only kept the stream alive."""
        split = bisect_left(self._blanks, texts[0]) if texts else len(self._blanks)
        early, late = self._blanks[:split], self._blanks[split:]
        if not self._row.output_tokens:
            return sorted(texts + late)
        room = max(0, self._row.output_tokens - self.hidden_tokens - len(texts))
        if len(late) > room + 1:  # Some servers close with one more.
            return texts
        times = sorted(texts + late[:room])
        # A stream may open with an empty chunk long before its first token, so early ones must fit exactly.
        return early + times if len(early) == room - len(late) and _starts_evenly(early + times) else times

    def _first_tokens(self, texts: list[float]) -> int | None:
        """Unless the server counted them, go by the first chunks' share of the text. Each other chunk took a token."""
        total, times = self._row.output_tokens, self._row.chunk_seconds
        if not total or not times:
            return total
        together = times[0] + SHORTEST_STEP_SECONDS
        chunks, with_text = bisect_right(times, together), bisect_right(texts, together)
        if with_text and (counted := self._counts[with_text - 1]):
            return min(total, counted)
        early = bisect_left(self._blanks, times[0])
        shown = total - self.hidden_tokens
        by_text = round(shown * sum(self._lengths[:with_text]) / max(1, sum(self._lengths)))
        return self.hidden_tokens + max(1, min(max(by_text, chunks + early), shown - (len(times) - chunks)))


def explanation(text: str) -> str:
    """What a server's error says, on one line. Each server nests its message in a way of its own."""
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        found = text
    for key in ("error", "detail", "message"):
        found = found.get(key) or found if isinstance(found, dict) else found
    return " ".join(str(found).split())


def _starts_evenly(times: list[float]) -> bool:
    gaps = [later - earlier for earlier, later in pairwise(times)]
    return len(gaps) > 1 and gaps[0] <= 2 * median(gaps[1:])


def _count(counts: dict[str, Any] | None, name: str) -> int | None:
    value = counts.get(name) if counts else None
    return int(value) if value is not None and 0 <= value < 2**62 else None


def _seconds(timings: dict[str, Any], name: str) -> float | None:
    return None if timings.get(name) is None else timings[name] / 1000
