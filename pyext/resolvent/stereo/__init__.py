__all__: list[str] = []
from resolvent.stereo import _public_crf  # noqa
from resolvent.stereo._public_crf import *  # noqa

__all__ += _public_crf.__all__
from resolvent.stereo import _public_matching  # noqa
from resolvent.stereo._public_matching import *  # noqa

__all__ += _public_matching.__all__
