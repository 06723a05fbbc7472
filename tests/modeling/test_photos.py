"""Photos as people have them, and the vision models that read them."""

import io
import json

import numpy as np
import pytest
import torch
import transformers
from helpers import photo, python
from PIL import Image, ImageDraw

from updn import FeatureStore, UpdnError, load_model
from updn.modeling import photos
from updn.modeling.extractors import RegionExtractor, extractor_origin
from updn.modeling.photos import open_photo


def saved(image, kind, **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


def test_photos_open_as_their_owner_sees_them():
    upright, exif = photo(1), Image.Exif()
    exif[0x0112] = 6
    grey = upright.convert("L")
    clear = upright.convert("RGBA")
    clear.putpixel((0, 0), (0, 0, 0, 0))
    on_white = upright.copy()
    on_white.putpixel((0, 0), (255, 255, 255))
    cases = [
        (saved(upright.transpose(Image.Transpose.ROTATE_90), "PNG", exif=exif), upright),
        (saved(grey, "PNG"), grey),
        (saved(upright.convert("CMYK"), "TIFF"), upright),
        (saved(clear, "PNG"), on_white),
        (saved(Image.fromarray(np.array(grey).astype(np.uint16) * 257), "PNG"), grey),
        (saved(Image.fromarray(np.array(grey).astype(np.float32) / 255), "TIFF"), grey),
    ]
    for content, expected in cases:
        for given in content, Image.open(io.BytesIO(content)):
            assert np.array_equal(open_photo(given), expected.convert("RGB"))
    assert np.array_equal(open_photo(np.array(upright)), upright)


RAMP = np.tile(np.arange(256), (4, 1))


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ((RAMP * 4095 / 255).round().astype("u2"), "PNG"),
        ((RAMP * 1023 / 255).round().astype(">u2"), "TIFF"),
        ((RAMP + 32_000).astype("u2"), "PNG"),
        (RAMP.astype("i4"), "TIFF"),
        ((RAMP * 8 - 1024).astype("i4"), "TIFF"),
        ((RAMP * 8_000_000).astype("i4"), "TIFF"),
        (RAMP.astype("f4"), "TIFF"),
        ((RAMP * 1e-6).astype("f4"), "TIFF"),
        ((RAMP / 100 - 1).astype("f4"), "TIFF"),
        ((RAMP * 257).astype("f4"), "TIFF"),
    ],
)
def test_deep_photos_keep_their_content(values, kind):
    for given in saved(Image.fromarray(values), kind), values, np.dstack([values] * 3):
        assert np.array_equal(np.array(open_photo(given))[..., 1], RAMP)


def test_flat_and_partly_undefined_photos():
    assert open_photo(np.full((2, 2), 0.4)).getpixel((0, 0)) == (102, 102, 102)
    assert np.array(open_photo(np.array([[np.nan, 0, 0.2, 1, np.inf]])))[0, :, 0].tolist() == [0, 0, 51, 255, 255]


def test_heic_is_read_upright():
    upright, exif = Image.linear_gradient("L").resize((64, 128)).convert("RGB"), Image.Exif()
    exif[0x0112] = 6
    content = saved(upright.transpose(Image.Transpose.ROTATE_90), "HEIF", exif=exif.tobytes(), quality=95)
    assert np.abs(np.array(open_photo(content), int) - upright).mean() < 5
    with pytest.raises(UpdnError, match="The photo"):
        open_photo(content[: len(content) // 2])


def test_a_saved_model_does_not_need_the_heic_library():
    assert "pillow_heif" not in transformers.dynamic_module_utils.get_imports(photos.__file__)
    without = "import sys; sys.modules['pillow_heif'] = None; import runpy; runpy.run_path(sys.argv[1])"
    python("-c", without, photos.__file__)


def test_a_200_megapixel_photo_opens_and_a_larger_one_is_refused(monkeypatch):
    content, limit = saved(Image.new("1", (16_320, 12_240), 1), "PNG"), Image.MAX_IMAGE_PIXELS
    assert open_photo(content).getpixel((0, 0)) == (255, 255, 255) and limit == Image.MAX_IMAGE_PIXELS
    monkeypatch.setattr(photos, "MAX_PIXELS", 1000)
    with pytest.raises(UpdnError, match="over the limit"):
        open_photo(content)


@pytest.mark.parametrize("content", [b"", b"<html>404</html>", saved(photo(0), "JPEG")[:900]])
def test_an_unreadable_photo_is_named(content, tmp_path):
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(UpdnError, match=r"bad\.jpg"):
        open_photo(tmp_path / "bad.jpg")


SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
PATCHES = SMALL | {"image_size": 48, "patch_size": 8}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 8, 8, 16], "depths": [1, 1, 1, 1]}


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("dinov2", PATCHES),
        ("vit", PATCHES),
        ("clip", {"vision_config": PATCHES, "text_config": SMALL}),
        ("siglip", {"vision_config": PATCHES, "text_config": SMALL}),
        ("resnet", RESNET),
    ],
)
def test_features_do_not_depend_on_the_batch(kind, fields, tmp_path):
    stock = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **fields)).eval()
    stock.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}))
    extractor = RegionExtractor(extractor_origin(str(tmp_path)), tmp_path)
    pixels = [extractor.pixels(photo(n, size)) for n, size in enumerate([(64, 48), (20, 300), (500, 500)])]
    alone, batches = [extractor([one])[0][0] for one in pixels], []
    extractor.batch_size = 3  # As on a GPU. A CPU takes photos one by one.
    extractor.model.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0])))
    together = extractor(pixels)
    assert batches == [3] and not torch.allclose(alone[0], alone[1], atol=0.05)
    torch.testing.assert_close([features for features, _ in together], alone, atol=0.02, rtol=0.02)
    features, boxes = (part[-36:] for part in together[1])
    assert features.shape == (36, 16 if kind == "resnet" else 32)
    assert boxes[0, :2].tolist() == [0, 0] and boxes[-1, 2:].tolist() == [1, 1] and boxes[1, 0] > boxes[1, 1]
    if kind != "resnet":  # Its 6×6 patches are the regions themselves.
        expected = getattr(stock, "vision_model", stock)(pixels[1][None]).last_hidden_state[0, -36:]
        torch.testing.assert_close(features[:, 16:].float(), expected, atol=0.1, rtol=0.05)


@pytest.mark.network
def test_detr_finds_a_real_object(real_data):
    extractor = RegionExtractor(extractor_origin("facebook/detr-resnet-50"))
    pixels = extractor.pixels(real_data / "coco-images" / "COCO_train2014_000000000025.jpg")
    ((features, boxes),) = extractor([pixels])
    assert features.shape == (36, 256)
    with torch.autocast("cpu", enabled=extractor.dtype == torch.bfloat16):
        scores = extractor.model(pixels[None]).logits[0].softmax(-1)[:, :-1]
    assert extractor.model.config.id2label[int(scores.amax(0).argmax())] == "giraffe"
    assert boxes[0].tolist() == pytest.approx([0.6, 0.14, 0.94, 0.84], abs=0.05)


def test_a_region_sees_what_is_in_its_box(checkpoints):
    extractor = RegionExtractor(extractor_origin(str(checkpoints / "vision")), checkpoints / "vision")
    blank, marked = Image.new("RGB", (600, 300), "white"), Image.new("RGB", (600, 300), "white")
    ImageDraw.Draw(marked).rectangle((505, 55, 595, 95), "black")
    (before, _), (after, boxes) = extractor([extractor.pixels(blank), extractor.pixels(marked)])
    assert boxes[(after - before).float().norm(dim=1).argmax()].tolist() == pytest.approx([5 / 6, 1 / 6, 1, 2 / 6])


def test_a_photo_gives_its_stored_features(run, world):
    inputs = load_model(run)[1](text="what is it", images=world.photos / "7.png")
    features, boxes = FeatureStore(world.extracted)[7]
    assert np.allclose(inputs["visual_feats"][0], features, atol=1e-2) and np.array_equal(
        inputs["visual_pos"][0], boxes
    )
