"""Whole steps at the sizes that people serve, beside PyTorch, llama.cpp and ONNX Runtime."""
