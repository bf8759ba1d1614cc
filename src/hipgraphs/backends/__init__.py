"""The HIP, CUDA and CPU back ends: the only importers of driver bindings."""
