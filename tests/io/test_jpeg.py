import io

import pytest
from PIL import Image

from resolvent.io.jpeg import quantization_step

IMAGE = Image.new("RGB", (16, 16))


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("step", [7, 300])
def test_the_step_is_the_pictures_own_and_not_its_thumbnails(tmp_path, step, progressive):
    IMAGE.save(thumbnail := io.BytesIO(), "JPEG", quality=10)
    tables = [[1] + [step] * 47 + [99] * 16, [50] * 64]
    IMAGE.save(
        tmp_path / "a.jpg", qtables=tables, comment=thumbnail.getvalue(), progressive=progressive
    )
    assert quantization_step(tmp_path / "a.jpg") == step


def test_other_files_have_none(tmp_path):
    IMAGE.save(tmp_path / "a.png")
    IMAGE.save(tmp_path / "a.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:40])
    assert quantization_step(tmp_path / "a.png") == quantization_step(tmp_path / "cut.jpg") == 0
