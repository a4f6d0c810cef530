"""The `pack` kind: fine-tuning samples, tokenized and packed into rows of a fixed capacity."""
