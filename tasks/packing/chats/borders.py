"""Finds where an assistant's turn starts and ends in the template's own text around its pieces."""

import re
from itertools import takewhile
from typing import Any

from benchloom.tasks.data.rows import BrokenRowError
from benchloom.tasks.packing.chats.template import ANSWERED, ASKED, CALLING, PROBE, RESULT, Template
from benchloom.tasks.packing.chats.turns import said

_TAG = r"<[^<>\s]+>|\[/?[A-Za-z_]+\]"
_CLOSING_TAG = re.compile(r"[<\[]/|.*(call.*end|end.*call)", re.IGNORECASE)


class Borders:
    """What trial chats show of a template's headers and endings."""

    def __init__(self, template: Template, tokenizer: Any) -> None:
        special = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
        self._special = {token for token in special if token.strip()}
        self._eos: str = tokenizer.eos_token or tokenizer.sep_token or ""
        tags = "|".join([*map(re.escape, sorted(self._special, key=len, reverse=True)), _TAG])
        self._tag, self._unit = re.compile(rf"\s*({tags})"), re.compile(rf"{tags}|\w+|.", re.DOTALL)

        asked, answered = said("user", PROBE), said("assistant", PROBE)
        opening, _, after_question = template.trial(asked).partition(PROBE)
        last, followed = (template.trial(ASKED, answered, *more).partition(PROBE)[2] for more in ([], [ASKED]))
        self._header = template.trial(asked, answered, ASKED).partition(PROBE)[2].partition(PROBE)[0]
        self._openers = self._first_units(opening)
        self._trailer = self._trailer_of(last, followed, after_question)
        self._ending = last.removesuffix(self._trailer).strip()
        prompt = template.trial(asked, prompt=True).partition(PROBE)[2]
        self.has_prompt, self._cue = prompt != after_question, prompt[self._shared(prompt, after_question) :].lstrip()
        asking = {"user": [asked], "tool": [ASKED, CALLING, RESULT]} if self.has_prompt else {}
        self.prompts = {role: template.trial(*turns, prompt=True).partition(PROBE)[2] for role, turns in asking.items()}

        call, result = template.trial(ASKED, CALLING), template.trial(ASKED, CALLING, RESULT, ANSWERED)
        after_call = result[self._shared(result, call.removesuffix(self._trailer)) :] if call else ""
        self._stop = self._next_special(followed) or self._eos
        self._call_stop = self._next_special(after_call) or self._stop

    def start(self, gap: str, prompt: str) -> int:
        """Return where a turn starts in the gap before it. `prompt` stands in that gap when a model is to answer."""
        if gap.startswith(prompt):
            return len(prompt)
        # The turn before may end otherwise when it is the last, so the prompt's header is also sought further on.
        places = [unit.start() for unit in self._unit.finditer(gap) if self._cue.startswith(unit[0])]
        at = max(places, key=lambda at: self._shared(gap[at:], self._cue), default=0)
        return max(self._shared(gap, prompt), self._shared(gap, self._header), at + self._shared(gap[at:], self._cue))

    def end(self, gap: str, is_last: bool, last_call: str | None = None) -> tuple[int, str]:
        """Return where a turn ends in the gap after it, and the token to add there if the template gives no ending.

        A turn ends as it would if the chat stopped with it. For a turn with calls, `last_call` is the gap in that case.
        """
        own = self._ending if last_call is None else last_call.removesuffix(self._trailer).strip()
        shared = self._shared(gap.lstrip(), own)
        text, rest = own[:shared].rstrip(), own[shared:].strip()
        end = gap.index(text) + len(text)
        if self._closes(text) and rest in ("", self._eos):
            return end, ""
        stop = self._stop if last_call is None else self._call_stop
        if tag := self._tag.match(gap, end):
            # gpt-oss ends only the last turn with `return`.
            is_other_ending = bool(rest) and tag[1] not in self._openers
            starts_next_turn = tag[1] in self._special and (not is_last or tag[1] in (stop, self._eos))
            if is_other_ending or starts_next_turn:
                return tag.end(), ""
        if not (added := stop if is_last else self._eos):
            raise BrokenRowError("neither the chat template nor the tokenizer has a token that ends an answer")
        return end, added

    def end_of_other(self, gap: str) -> int:
        """Return where a turn that is not the assistant's ends: past its end token, if that is also an answer's."""
        tag = self._tag.match(gap)
        return tag.end() if tag and tag[1] in self._ending else 0

    def _closes(self, text: str) -> bool:
        """Say whether a turn's text has an ending. A tag that only closes a call, such as `</tool_call>`, is none."""
        if not (text and self._ending):
            return False
        last = self._unit.findall(text)[-1]
        is_end_tag = bool(self._tag.match(last)) and not _CLOSING_TAG.match(last)
        return is_end_tag or text.endswith((self._ending, self._eos or self._ending))

    def _first_units(self, opening: str) -> set[str]:
        """Return the units with which a chat, and so a turn, may start: its first, and its first run of tags."""
        units = self._unit.findall(opening.lstrip())
        tags = [index for index, unit in enumerate(units) if self._tag.match(unit) and unit != self._eos]
        run = takewhile(self._tag.match, units[tags[0] :]) if tags else ()
        return {*units[:1], *run} - {self._eos}

    def _trailer_of(self, last: str, followed: str, after_question: str) -> str:
        """Return what the template writes after any chat's last turn, such as a prompt that nobody asked for."""
        shared = self._unit.findall(last[: self._shared(last, followed)])
        ending = "".join(takewhile(lambda unit: unit not in self._openers, shared))
        if not ending.strip() and (tag := self._tag.match(last)) and tag[1] not in self._header:
            ending = tag[0]
        ours, theirs = (self._unit.findall(text)[::-1] for text in (last[len(ending) :], after_question))
        return "".join(_shared_units(ours, theirs)[::-1])

    def _next_special(self, text: str) -> str:
        tag = self._tag.match(text)
        return tag[1] if tag and tag[1] in self._special else ""

    def _shared(self, text: str, other: str) -> int:
        """Count the characters with which both texts start, in whole tags and words."""
        if text.startswith(other):
            return len(other)
        return sum(map(len, _shared_units(self._unit.findall(text), self._unit.findall(other))))


def _shared_units(one: list[str], other: list[str]) -> list[str]:
    return [unit for unit, _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))]
