from resolvent.change.detection import detect
from resolvent.change.result import Change, Detection

__all__ = ["Change", "Detection", "detect"]
