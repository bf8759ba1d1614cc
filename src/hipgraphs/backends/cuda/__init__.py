"""NVIDIA GPUs, through cuda-bindings and NVRTC."""
