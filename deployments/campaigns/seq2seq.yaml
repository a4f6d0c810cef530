# FastSeq's four models. At each batch size: plain generate in file order, the same with actors, and the fast engine.
name: seq2seq
repeats: 3
steps:
  distilbart:
    kind: seq2seq
    model: sshleifer/distilbart-cnn-12-6
    task: summarization
    data: &cnn_dailymail {hub: abisee/cnn_dailymail, config: 3.0.0, split: validation}
    limit: 1024
    <<: &comparison
      matrix:
        batch_size: [32, 64, 128]
        engine: [transformers, fast]
        sort: [false, true]
        detokenizers: [0, 2]
      exclude:
        - {engine: transformers, sort: true}
        - {engine: fast, sort: false}
        - {engine: fast, detokenizers: 0}
      baseline: {engine: transformers, sort: false, detokenizers: 0}
  bart:
    kind: seq2seq
    model: facebook/bart-large-cnn
    task: summarization
    data: *cnn_dailymail
    limit: 1024
    <<: *comparison
  t5:
    kind: seq2seq
    model: google-t5/t5-base
    task: translation_en_to_ro
    data: &wmt16 {hub: wmt/wmt16, config: ro-en, split: validation}
    <<: *comparison
  mbart:
    kind: seq2seq
    model: facebook/mbart-large-en-ro
    source_language: en_XX
    target_language: ro_RO
    data: *wmt16
    <<: *comparison
