import importlib.util
import sys
from unittest import mock

import pytest

# What deepinv imports of torchvision, for plots and data sets that these tests do not use.
VISION = ["", ".utils", ".transforms", ".transforms.functional"]
VISION += [".datasets", ".datasets.folder", ".datasets.utils"]


@pytest.fixture(scope="session")
def deepinv():
    """The real library. No torchvision loads beside CI's build of torch, so that is mocked."""
    if importlib.util.find_spec("deepinv") is None:
        pytest.skip("deepinv is not installed")
    missing = [] if importlib.util.find_spec("torchvision") else VISION
    sys.modules.update({f"torchvision{name}": mock.MagicMock() for name in missing})
    try:
        return importlib.import_module("deepinv")
    finally:
        for name in missing:
            del sys.modules[f"torchvision{name}"]
