# A tour of Benchloom that a laptop can run: small real models, on the docstrings of Python's standard library.
# `benchloom run FILE --dry-run` checks a campaign, and lists its trials.
name: quickstart
# Each case runs in this many fresh processes, whose spread gives the 95% interval.
# A verdict on a small difference needs more: try --set repeats=auto.
repeats: 3
steps:
  # Tokenize the data, and pack it into rows of max_length tokens.
  chats:
    kind: pack
    data: builtin:docstrings  # Or your own file, such as chats.jsonl.
    tokenizer: distilbert/distilgpt2
    max_length: 256
    cache: false  # Time the tokenizing in every run.
  # Does training get faster with those packs than with padded batches?
  finetune:
    kind: train
    model: distilbert/distilgpt2
    data: {step: chats}  # The output of the step above.
    lora: {rank: 8}  # LoRA and the chunked loss make a step cheap enough for a laptop.
    loss: chunked
    warmup: 1
    iterations: 2
    # Each combination is a case. The first one is the baseline for the others.
    matrix: {batching: [padded, packed], batch_size: [1, 3]}
    exclude:  # A pack holds about as many tokens as three padded samples.
      - {batching: padded, batch_size: 1}
      - {batching: packed, batch_size: 3}
  # How fast does the model write summaries, and how good are they?
  summarize:
    kind: seq2seq
    model: google-t5/t5-small
    task: summarization
    data: builtin:docstrings
    limit: 8
    batch_size: 8
    num_beams: 1
    generation: {min_new_tokens: 5, max_new_tokens: 24, early_stopping: false, length_penalty: 1.0}
    detokenizers: 0  # So few outputs need no processes of their own to turn them into text.
    repeats: 1  # One repeat gives a value, and no interval.
  # How fast does this machine multiply matrices?
  gemm:
    kind: gemm
    repeats: 1
