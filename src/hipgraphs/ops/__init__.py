"""Ready-made nodes for common work."""

from hipgraphs.ops.fusion import elementwise
from hipgraphs.ops.packing import pack, pack_offsets, unpack

__all__ = ["elementwise", "pack", "pack_offsets", "unpack"]
