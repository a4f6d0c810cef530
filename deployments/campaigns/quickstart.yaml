# A tour of Benchloom that a laptop can run: small real models, on the docstrings of Python's standard library.
name: quickstart
repeats: 3
steps:
  chats:
    kind: pack
    data: builtin:docstrings
    tokenizer: distilbert/distilgpt2
    max_length: 256
  finetune:
    kind: train
    model: distilbert/distilgpt2
    data: {step: chats}
    warmup: 1
    iterations: 3
    matrix: {batching: [padded, packed], batch_size: [1, 3]}
    exclude:  # A pack holds about as many tokens as three padded samples.
      - {batching: padded, batch_size: 1}
      - {batching: packed, batch_size: 3}
  summarize:
    kind: seq2seq
    model: google-t5/t5-small
    task: summarization
    data: builtin:docstrings
    limit: 32
    batch_size: 8
    num_beams: 1
    generation: {min_new_tokens: 5, max_new_tokens: 24, early_stopping: false, length_penalty: 1.0}
    detokenizers: 1
    repeats: 1  # One repeat gives a value, and no interval.
  gemm:
    kind: gemm
