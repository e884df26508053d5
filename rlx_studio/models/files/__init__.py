"""The files of a model's folder or hub repository: config, weights and tokenizer."""
