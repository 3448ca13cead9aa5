__all__: list[str] = []
from resolvent.change import _public_detect  # noqa
from resolvent.change._public_detect import *  # noqa

__all__ += _public_detect.__all__
from resolvent.change import _public_captions  # noqa
from resolvent.change._public_captions import *  # noqa

__all__ += _public_captions.__all__
