"""Reading and writing networks as checkpoints, exports and other trainers' files, on a disk or on a server.

`sources` finds the file that a name refers to, and opens it as a `network.Network`. Each format of another trainer has
a `layout.Layout`, which says where that format keeps each array. `reading` and `writing` use it to convert.
"""

from stylegan.interop.exporting import export_network
from stylegan.interop.sources import read_network

__all__ = ["export_network", "read_network"]
