"""Our operators in other libraries, and theirs in ours. Each library loads when first used."""

from resolvent.interop.deepinv import from_deepinv, to_deepinv
from resolvent.interop.layout import from_two_channels, to_two_channels
from resolvent.interop.scipy import to_scipy

__all__ = ["from_deepinv", "from_two_channels", "to_deepinv", "to_scipy", "to_two_channels"]
