"""Build, check and launch GPU graphs on AMD and NVIDIA."""
