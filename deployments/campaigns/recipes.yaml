# How should I fine-tune this model? This ranks the sensible recipes on one GPU by what it costs to lower the loss:
#   benchloom run recipes --set steps.finetune.model=MODEL --set steps.finetune.data=FILE \
#     --set steps.finetune.price_per_gpu_hour=2.50
# docs/fine-tuning.md explains each key.
name: recipes
repeats: 3
steps:
  finetune:
    kind: train
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    data: builtin:docstrings
    held_out: {tokens: 32768}  # At most a fifth of the samples.
    precision: bfloat16
    weight_precision: bfloat16
    compile: blocks
    loss: chunked
    batch_size: auto
    max_grad_norm: 1.0
    must_fit: false  # A recipe that runs out of memory is an answer, not a failure.
    warmup: 2
    iterations: 22
    matrix:
      lora: [null, {rank: 16}]
      learning_rate: [2.0e-5, 2.0e-4]
      gradient_checkpointing: [false, true]
    exclude:
      # Adapters need about ten times the learning rate of all weights.
      - {lora: null, learning_rate: 2.0e-4}
      - {lora: {rank: 16}, learning_rate: 2.0e-5}
      # Recomputing costs time and learns the same, so it is only for a model that fits in no other way.
      - {lora: null, gradient_checkpointing: true}
    # Most CPUs are slow in bfloat16, and gain little from compiling or from larger batches.
    without_gpus:
      precision: float32
      weight_precision: float32
      compile: false
      batch_size: 1
      max_length: 256  # For data that is packed already, add --set steps.finetune.max_length=null.
      held_out: {tokens: 768}
      held_out_length: 512
      evaluations: 2
      warmup: 1
      iterations: 5
