"""Greedy and beam search. Each returns a row of tokens per source, which may be padded after its end token."""

from collections.abc import Callable

import torch
from torch import Tensor

from benchloom.tasks.seq2seq.fast.decoder import Decoder
from benchloom.tasks.seq2seq.settings import Settings

Rules = Callable[[Decoder, Tensor], Tensor]  # Changes the next token's scores, to ban or force tokens.

_BLOCK = 128


def greedy_search(decoder: Decoder, rules: Rules, settings: Settings) -> Tensor:
    results, ends = _blank(decoder, settings)
    for length in range(1, settings.max_new_tokens + 1):
        _, tokens = top(rules(decoder, decoder.logits()), 1)
        results[decoder.sources, length - 1] = tokens[:, 0]
        decoder.advance(torch.zeros_like(tokens), tokens)
        decoder.drop(torch.isin(tokens[:, 0], ends))
        if not len(decoder.sources):
            break
    return results[:, :length]


def beam_search(decoder: Decoder, rules: Rules, settings: Settings) -> Tensor:
    results, ends = _blank(decoder, settings)
    beams = settings.beams
    totals = torch.zeros(len(results), 1, device=ends.device)  # The log-probability of each running beam.
    finished = totals.new_full((len(results), beams), -torch.inf)  # The scores of ended beams, best first.
    for length in range(1, settings.max_new_tokens + 1):
        # Enough candidates that `beams` go on, even if every beam's likeliest tokens are end tokens.
        totals, parents, tokens = _candidates(decoder, rules, totals, beams * (1 + len(ends)))
        ended = torch.isin(tokens, ends) | (length == settings.max_new_tokens)

        # A candidate may end only if it is among the first `beams`.
        scores = torch.where(ended, totals / length**settings.length_penalty, -torch.inf)[:, :beams]
        best, place = scores.max(dim=1, keepdim=True)
        leader = decoder.extended(parents.gather(1, place), tokens.gather(1, place))[:, 0, 1:]
        former = results[decoder.sources, :length]
        results[decoder.sources, :length] = torch.where(best > finished[:, :1], leader, former)
        finished = torch.cat([finished, scores], dim=1).topk(beams).values

        totals, place = totals.masked_fill(ended, -torch.inf).topk(beams)
        decoder.advance(parents.gather(1, place), tokens.gather(1, place))
        kept = decoder.drop(_settled(totals[:, 0], finished[:, -1], length, settings))
        totals, finished = totals[kept], finished[kept]
        if not len(decoder.sources):
            break
    return results[:, :length]


def top(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk` of each row. A CPU finds maxima far faster, so there it searches only the blocks with the highest."""
    rows, size = scores.shape
    if scores.device.type != "cpu" or size <= 4 * count * _BLOCK:
        return scores.topk(min(count, size)) if count > 1 else scores.max(dim=1, keepdim=True)
    whole = size - size % _BLOCK
    _, blocks = top(scores[:, :whole].unflatten(1, (-1, _BLOCK)).amax(dim=2), count)
    inside = (blocks[..., None] * _BLOCK + torch.arange(_BLOCK)).flatten(1)
    columns = torch.cat([inside, torch.arange(whole, size).expand(rows, -1)], dim=1)
    values, places = top(scores.gather(1, columns), count)
    return values, columns.gather(1, places)


def _candidates(decoder: Decoder, rules: Rules, totals: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each source's likeliest continuations, best first: their log-probabilities, beams and tokens."""
    logits = decoder.logits()
    steps, tokens = top(rules(decoder, torch.log_softmax(logits, dim=1, out=logits)), count)
    totals, places = top((totals.reshape(-1, 1) + steps).view(len(totals), -1), count)
    return totals, places // steps.shape[1], tokens.view(len(totals), -1).gather(1, places)


def _settled(best_running: Tensor, worst_finished: Tensor, length: int, settings: Settings) -> Tensor:
    """Whether a source's search is over, by the rule that `early_stopping` names."""
    if settings.early_stopping == "never" and settings.length_penalty > 0:
        length = settings.max_new_tokens
    hopeless: Tensor = best_running / length**settings.length_penalty <= worst_finished
    return hopeless | worst_finished.isfinite() if settings.early_stopping is True else hopeless


def _blank(decoder: Decoder, settings: Settings) -> tuple[Tensor, Tensor]:
    """Room for the results, and the end tokens."""
    like = decoder.sources
    return like.new_zeros(len(like), settings.max_new_tokens), like.new_tensor(settings.ends)
