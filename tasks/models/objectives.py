"""What a model is trained to do, which decides its head and its inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from transformers.models.auto import modeling_auto as auto

from benchloom._core.errors import InputError
from benchloom.tasks.models import text
from benchloom.tasks.models.batch import Batch, TokenRow
from benchloom.tasks.models.dlrm import Dlrm, DlrmConfig
from benchloom.tasks.models.limits import setting

_IMAGE_SIZE, _COLOURS = 224, 3
_SOUND_SECONDS, _SAMPLING_RATE = 10, 16_000
_FRAMES = {"feature_projection_input_dim": 50, "num_mel_bins": 100}  # By the key for a frame's width, frames a second.
_TRANSCRIPT_TOKENS = 100


class Feature(NamedTuple):
    """One input of a sample. It holds whole numbers from `values`, or real numbers if that is None."""

    shape: tuple[int, ...]
    values: range | None = None


@dataclass(frozen=True)
class Objective:
    """A head for text has `collate`. Any other has `features`, which takes the config and the step's `image_size`."""

    name: str
    loader: Any
    classes: Mapping[str, Any]  # The names of transformers' classes for it, by model type.
    collate: Callable[[Sequence[TokenRow], Any], Batch] | None = None
    features: Callable[[Any, int | None], dict[str, Feature]] | None = None

    def class_names(self, model_type: str) -> tuple[str, ...]:
        names = self.classes[model_type]
        return (names,) if isinstance(names, str) else tuple(names)

    @property
    def is_causal(self) -> bool:
        return self.collate is text.next_tokens

    @property
    def has_made_up_labels(self) -> bool:
        return self.collate not in (text.next_tokens, text.masked_tokens, text.answers)

    @property
    def has_target(self) -> bool:
        """Whether a decoder reads the labels as a text of their own."""
        return self.collate is text.answers or self.features is _spectrograms


def _images(config: Any, size: int | None) -> dict[str, Feature]:
    vision = getattr(config, "vision_config", config)
    sides = size or getattr(vision, "image_size", None) or _IMAGE_SIZE
    height, width = (sides, sides) if isinstance(sides, int) else (sides[0], sides[-1])
    image = Feature((getattr(vision, "num_channels", _COLOURS), height, width))
    return {"pixel_values": image, "labels": Feature((), range(config.num_labels or 1))}


def _spectrograms(config: Any, _: int | None) -> dict[str, Feature]:
    frames = 2 * config.max_source_positions
    transcript = Feature((min(_TRANSCRIPT_TOKENS, config.max_target_positions),), range(config.vocab_size))
    return {"input_features": Feature((config.num_mel_bins, frames)), "labels": transcript}


def _sounds(config: Any, _: int | None) -> dict[str, Feature]:
    """Make ten seconds of sound: a waveform, or else the frames that the model's feature extractor would give."""
    labels = {"labels": Feature((_TRANSCRIPT_TOKENS,), range(1, config.vocab_size))}  # 0 is the blank.
    for key, frames_per_second in _FRAMES.items():
        if width := setting(config, key):
            return {"input_features": Feature((_SOUND_SECONDS * frames_per_second, width))} | labels
    return {"input_values": Feature((_SOUND_SECONDS * _SAMPLING_RATE,))} | labels


def _clicks(config: Any, _: int | None) -> dict[str, Feature]:
    sparse = Feature((config.tables,), range(config.table_rows))
    return {"dense": Feature((config.dense_features,)), "sparse": sparse, "labels": Feature((), range(2))}


def _standard(name: str, head: str, classes: str, **inputs: Any) -> Objective:
    loader, names = getattr(auto, f"AutoModelFor{head}"), getattr(auto, f"MODEL_FOR_{classes}_MAPPING_NAMES")
    return Objective(name, loader, names, **inputs)


_CAUSAL = _standard("causal language modelling", "CausalLM", "CAUSAL_LM", collate=text.next_tokens)
IMAGES = _standard("image classification", "ImageClassification", "IMAGE_CLASSIFICATION", features=_images)

_WHISPER = {"whisper": "WhisperForConditionalGeneration"}

# A checkpoint that was saved with none of these heads gets the first that its type has.
OBJECTIVES = (
    Objective("transcription", auto.AutoModelForSpeechSeq2Seq, _WHISPER, features=_spectrograms),
    _standard("speech recognition by CTC", "CTC", "CTC", features=_sounds),
    _standard("text to text", "Seq2SeqLM", "SEQ_TO_SEQ_CAUSAL_LM", collate=text.answers),
    _standard("masked language modelling", "MaskedLM", "MASKED_LM", collate=text.masked_tokens),
    _CAUSAL,
    IMAGES,
    _standard("text classification", "SequenceClassification", "SEQUENCE_CLASSIFICATION", collate=text.text_classes),
    _standard("token classification", "TokenClassification", "TOKEN_CLASSIFICATION", collate=text.token_classes),
    _standard("question answering", "QuestionAnswering", "QUESTION_ANSWERING", collate=text.spans),
    Objective("click prediction", Dlrm, {DlrmConfig.model_type: "Dlrm"}, features=_clicks),
)


def objective_of(name: str, config: Any) -> Objective:
    possible = [objective for objective in OBJECTIVES if config.model_type in objective.classes]
    if not possible:
        raise InputError(
            f"{name} is a {config.model_type} model, for which Benchloom cannot make inputs. It can for "
            f"{', '.join(objective.name for objective in OBJECTIVES)}. Time any other with the python kind."
        )
    saved = config.architectures or []
    found = next((each for each in possible if set(each.class_names(config.model_type)) & set(saved)), possible[0])
    if found.has_target and not config.is_encoder_decoder:  # Some decoders that can hear are listed as text to text.
        return replace(_CAUSAL, loader=found.loader, classes=found.classes)
    return found
