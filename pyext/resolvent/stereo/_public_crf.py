from resolvent._crf import Labelling
from resolvent.stereo.crf import CRF

__all__ = ["CRF", "Labelling"]
