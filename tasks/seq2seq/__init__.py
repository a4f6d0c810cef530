"""The `seq2seq` kind: generation with an encoder-decoder, while Ray actors detokenize."""
