"""Random ONNX graphs, run by Studio and by ONNX Runtime."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
