"""From kernel source to a binary, with NVRTC, hiprtc or the host's C++ compiler."""
