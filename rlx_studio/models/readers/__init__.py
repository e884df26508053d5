"""Readers of formats that hold a whole model: GGUF, ONNX, RLX JSON and flow scripts."""
