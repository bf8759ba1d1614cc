"""The adapter for PyTorch, whose CUDA and ROCm builds both go by the name `cuda`."""
