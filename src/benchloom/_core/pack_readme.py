"""The README of a packed folder."""

from pathlib import Path

README = "README.md"
# `datasets` reads a README as the data set's card, and warns if that has no such head. It also marks the file as ours.
_HEAD = "---\npretty_name: Packs written by Benchloom\n---\n"
README_TEXT = f"""{_HEAD}
# Packed samples

Each row of `data/` holds several tokenized samples, end to end. `stats.json` says how many were packed or left out.

To train on them, set `FOLDER` to this folder, and `MODEL` to a model with the tokenizer that packed them:

```python
import benchloom
from datasets import load_dataset
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

trainer = Trainer(
    model=AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32"),
    args=TrainingArguments("trained", per_device_train_batch_size=1, num_train_epochs=1),
    train_dataset=load_dataset(FOLDER, split="train"),
    data_collator=benchloom.PackCollator(),
)
trainer.train()
trainer.save_model()
```

Keep the `data_collator`. A collator that adds an attention mask lets the samples of a row attend to each other, and the
model then learns from the wrong context, with no error.

| Column | Meaning |
|---|---|
| `input_ids`, `labels` | A label is -100 where the token is not trained. |
| `position_ids` | They start from 0 in each sample. |
| `seq_lengths`, `sample_ids` | Each sample's length, and its row number in the input |
"""


def is_pack_readme(path: Path) -> bool:
    """Whether `pack` wrote this file, in any release."""
    if path.name != README:
        return False
    try:
        with path.open("rb") as file:
            return file.read(len(_HEAD)) == _HEAD.encode()
    except OSError:
        return False
