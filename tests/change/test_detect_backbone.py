import json
import sys

import pytest
import skimage.data
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.nn import functional as F

from filming import film
from resolvent.change import detect
from resolvent.change.backbone import DEFAULT_BACKBONE, load_backbone
from resolvent.change.resnet import resnet_stages


@pytest.fixture(scope="module")
def published():
    names = ("config.json", "model.safetensors")
    return {name: hf_hub_download(DEFAULT_BACKBONE, name) for name in names}


@pytest.fixture
def folder(published, tmp_path):
    for name, path in published.items():
        (tmp_path / name).symlink_to(path)
    return tmp_path


@pytest.mark.download
def test_the_whole_resnet_knows_a_cat(published):
    weights = load_file(published["model.safetensors"])
    cat = torch.from_numpy(skimage.data.chelsea()).permute(2, 0, 1)[None] / 255
    features = resnet_stages(weights, 4)((F.interpolate(cat, 224) - 0.45) / 0.225).mean((2, 3))
    assert int(F.linear(features, weights["fc.weight"], weights["fc.bias"]).argmax()) in range(
        281, 286
    )


@pytest.mark.download
def test_a_folder_needs_no_hub_and_gives_the_same(folder, monkeypatch):
    expected = detect(film(".a")).scores
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert torch.equal(detect(film(".a"), features=str(folder)).scores, expected)
    with pytest.raises(ImportError, match="pip install huggingface_hub"):
        detect(film(".a"))


@pytest.mark.download
def test_dinov2_finds_a_change():
    found = detect(film("..aa"), features="facebook/dinov2-small", size=224)
    assert [change.index for change in found.changes] == [1]


@pytest.mark.download
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", None, "expected a folder with config.json"),
        ("config.json", "[1", "expected a JSON object"),
        ("config.json", json.dumps({"architecture": "resnet50"}), "found 'resnet50'"),
        ("config.json", json.dumps({"model_type": "dinov2"}), "does not hold a whole dinov2"),
        ("model.safetensors", "cut short", "does not hold a whole resnet18"),
    ],
)
def test_a_bad_folder_is_named(folder, name, content, message):
    (folder / name).unlink()
    if content is not None:
        (folder / name).write_text(content)
    with pytest.raises((ValueError, OSError), match=message):
        load_backbone(folder)


def test_no_network_and_no_cache_says_what_to_do(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(OSError, match=r"no connection; a folder with its config\.json"):
        detect(film(".a"))


def test_a_failed_download_is_named(monkeypatch):
    def offline(*_):
        raise RuntimeError("no route\nmore")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(OSError, match=r"some/model: is no folder.*: no route; a folder with"):
        load_backbone("some/model")
