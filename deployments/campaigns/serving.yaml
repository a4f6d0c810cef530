# A small chat model behind `transformers serve`: latency against throughput, and the highest rate that keeps the limits.
# For your own server, set model and either url or server. Without GPUs the sizes are small, and the p99s and the rate rough.
name: serving
repeats: 3
steps:
  users:
    <<: &chat
      kind: serving
      model: HuggingFaceTB/SmolLM2-135M-Instruct
      input_tokens: 256
      output_tokens: 32
      requests: 100
      limits: {ttft: 2s, tpot: 100ms}
      without_gpus: {input_tokens: 16, output_tokens: 8, requests: 16, limits: {ttft: 3s, tpot: 500ms}}
    matrix: {concurrency: [1, 2, 4]}
  capacity:
    <<: *chat
    requests: 200
    rate: auto
