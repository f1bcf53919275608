"""Networks in every form that a user may have one: checkpoints, exports and other trainers' files, here or on a server.

`sources` finds what a name means, and each form has a class that is a `network.Network`. A foreign format is
a table of `layout.Variable`s, which `reading` follows one way and `writing` the other.
"""

from stylegan.interop.exporting import export_network
from stylegan.interop.sources import read_network

__all__ = ["export_network", "read_network"]
