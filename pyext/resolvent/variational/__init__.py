__all__: list[str] = []
from resolvent.variational import _public_experts  # noqa
from resolvent.variational._public_experts import *  # noqa

__all__ += _public_experts.__all__
from resolvent.variational import _public_flows  # noqa
from resolvent.variational._public_flows import *  # noqa

__all__ += _public_flows.__all__
from resolvent.variational import _public_deep_variation  # noqa
from resolvent.variational._public_deep_variation import *  # noqa

__all__ += _public_deep_variation.__all__
