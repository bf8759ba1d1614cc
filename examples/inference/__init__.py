"""The parts of onnx_runner.py."""
