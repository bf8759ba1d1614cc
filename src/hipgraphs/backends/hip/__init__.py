"""AMD GPUs, through hip-python and hiprtc."""
