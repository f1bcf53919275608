"""Networks in every form that a user may have one: checkpoints, exports and NVIDIA's pickles, here or on a server.

`sources` finds what a name means, and each form has a class that is a `network.Network`.
"""

from stylegan.interop.exporting import export_network
from stylegan.interop.sources import read_network

__all__ = ["export_network", "read_network"]
