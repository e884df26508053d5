"""PyTorch models, which go through torch's own ONNX exporter and then Studio's ONNX reader.

Importing this package imports no torch, and neither does opening an export that is cached.
"""
