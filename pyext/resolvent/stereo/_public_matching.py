from resolvent.stereo.networks import FeatureNet

__all__: list[str] = ["FeatureNet"]
