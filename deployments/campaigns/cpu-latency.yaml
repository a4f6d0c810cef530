# The latency of a forward pass and of a training step on the CPU, for a language model and a recommender.
name: cpu-latency
repeats: 3
steps:
  llama-eval:
    kind: infer
    model: preset:llama-small
    sequence_length: 128
    gpus: 0
  llama-train:
    kind: train
    model: preset:llama-small
    sequence_length: 128
    gpus: 0
    iterations: 20
  dlrm-eval:
    kind: infer
    model: preset:dlrm
    batch_size: 1024
    gpus: 0
  dlrm-train:
    kind: train
    model: preset:dlrm
    batch_size: 1024
    gpus: 0
    iterations: 20
