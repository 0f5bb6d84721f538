"""Moves optimizer state between PyTorch and wgpu-optim, and records traces.

What the other side cannot express raises ValueError, and changes nothing.
"""

from ._export import export_state
from ._import import Imported, import_state
from ._names import unwrapped
from ._recorder import TraceRecorder

__all__ = ["Imported", "TraceRecorder", "export_state", "import_state", "unwrapped"]
