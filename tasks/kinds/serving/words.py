"""Random text of a known number of tokens."""

import random
from pathlib import Path

from huggingface_hub import try_to_load_from_cache
from tokenizers import Tokenizer

from benchloom._core.errors import InputError
from benchloom.tasks.kinds.serving.config import Serving

# Each is one token in the tokenizers of GPT-2 and SmolLM2, both after a space and at the start of a text.
WORDS = """
    the and for that with this from have not are was but all can one out use will more about when there what which
    their other some time they into only new also now any like over just than then first year work make get way
    day man world life hand part place case week point home water room area money story fact month right book word
    business side kind head house service friend father power hour game line end law car city name team
    body back face level office door health person art war history party result change reason research girl air
    force education food music market sense plan interest death class control care field role rate heart
    show leader light voice wife mind price report view town road arm value building action model season tax
    position player record paper space ground form event matter center site project activity star table need court
    oil cost figure street image phone data picture piece land product doctor wall worker news test movie north love
    support step computer type film tree source red green blue black white small large long short high low old young
    good great little big open close run play move live read write call ask turn start help keep hold
""".split()  # noqa: SIM905


def some_words(count: int, rng: random.Random) -> list[str]:
    return rng.choices(WORDS, k=count)


def find_tokenizer(config: Serving) -> Tokenizer | None:
    """The tokenizer that the step names, or else that of a model which it serves itself, if that has one."""
    if config.tokenizer:
        from transformers import AutoTokenizer

        try:
            text = AutoTokenizer.from_pretrained(config.tokenizer).backend_tokenizer.to_str()
        except (OSError, ValueError, AttributeError) as error:
            raise InputError(f"The tokenizer {config.tokenizer} did not load: {error}") from None
    elif file := _models_own(config):
        text = file.read_text("utf-8")
    else:
        return None
    tokenizer: Tokenizer = Tokenizer.from_str(text)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _models_own(config: Serving) -> Path | None:
    if config.is_on_hub:
        cached = try_to_load_from_cache(config.model, "tokenizer.json")
        return Path(cached) if isinstance(cached, str) else None
    file = Path(config.model, "tokenizer.json")
    return file if not config.url and file.is_absolute() and file.is_file() else None


def cut(words: list[str], tokens: int, tokenizer: Tokenizer | None) -> str:
    """The start of these words that has this many tokens. Without a tokenizer, a word counts as a token."""
    text = " ".join(words[:tokens])
    if tokenizer is None or not text:
        return text
    text = text[: tokenizer.encode(text, add_special_tokens=False).offsets[:tokens][-1][1]]
    return f"{text[:-1]}." if text.endswith(" ") else text  # Chat templates trim a space at the end.
