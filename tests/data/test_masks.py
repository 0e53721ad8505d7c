import numpy as np
import pytest
from PIL import Image

from hxzoo.data import Augment, load, load_all
from hxzoo.data import augment as augmenting

pytestmark = pytest.mark.only_on("torch")

SPOT = np.zeros((32, 48), bool)
SPOT[8:16, 8:32] = True
GREY = SPOT.astype("uint8") * 255


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)
    return path


def masks_of(data):
    return data.examples(range(data.num_examples))[1]


def palette(indices, colours):
    image = Image.fromarray(indices.astype("uint8"), "P")
    image.putpalette(colours)
    return image


DRAWINGS = {
    "0 and 255.png": GREY,
    "0 and 1.png": GREY // 255,
    "one bit.png": SPOT,
    "labels.png": (SPOT * (1 + np.arange(48) % 3)).astype("uint8"),
    "16 bits.tif": SPOT.astype("uint16") * 1000,
    "lossy.jpg": GREY,
    "once a JPEG.png": np.where(SPOT, 255 - np.arange(48) % 7, np.arange(48) % 5).astype("uint8"),
    "dark blue.png": np.dstack([0 * GREY, 0 * GREY, GREY // 200]),
    "palette.png": palette(SPOT * (1 + np.arange(48) % 2), [0, 0, 0, 128, 0, 0, 0, 128, 0]),
    "white first.png": palette(~SPOT, [255, 255, 255, 0, 0, 0]),
    "no black.png": palette(SPOT, [68, 1, 84, 253, 231, 37]),
    "black on clear.png": np.dstack([0 * GREY] * 3 + [GREY]),
}


@pytest.mark.parametrize("name", DRAWINGS)
def test_a_mask_as_people_save_it(tmp_path, name):
    data = load(np.stack([GREY] * 2), masks=[save(tmp_path / name, DRAWINGS[name]), None])
    masks = masks_of(data.check())
    assert data.has_mask.tolist() == [True, False]
    np.testing.assert_array_equal(masks[0], SPOT)
    assert np.isnan(masks[1]).all()


@pytest.mark.parametrize("warps", [0, 3])
def test_masks_follow_every_change_of_their_image(warps, monkeypatch):
    keep_red = augmenting._TRANSFORMS[:10]
    monkeypatch.setattr(augmenting, "_TRANSFORMS", keep_red)
    red = np.dstack([GREY, 0 * GREY, 0 * GREY])[None]
    augment = Augment(min_area=0.3, transforms=warps, magnitude=(0.2, 0.5), jitter=0, mix=1)
    data = load(red, masks=SPOT[None], image_size=(40, 24), augment=augment)
    images, masks = data.examples([0] * 200, np.random.default_rng(0))
    redness = np.ptp(images, axis=-1)
    seen = redness > redness.max(axis=(1, 2), keepdims=True) / 2
    assert np.quantile((seen != (masks > 0.5)).mean(axis=(1, 2)), 0.9) < 0.02
    assert (seen != (masks[::-1] > 0.5)).mean() > 0.1
    assert (masks.min(), masks.max(), images.dtype) == (0, 1, "float32")


@pytest.mark.parametrize("drawn", [GREY, np.rot90(GREY)])
def test_a_mask_is_turned_with_its_photo(tmp_path, drawn):
    exif = Image.Exif()
    exif[274] = 6
    photo = save(tmp_path / "a.png", np.rot90(GREY), exif=exif)
    data = load([photo], masks=[save(tmp_path / "m.png", drawn)], image_size=SPOT.shape)
    np.testing.assert_array_equal(masks_of(data)[0], SPOT)


def test_masks_survive_taking_and_batches_stay_pairs():
    masks = np.stack([SPOT, np.full(SPOT.shape, np.nan), ~SPOT])
    data = load((np.stack([GREY] * 3), [0, 1, 0]), masks=masks)
    np.testing.assert_array_equal(masks_of(data.cached().take([2, 1])), masks[[2, 1]])
    assert data.take([1]).has_mask is None
    assert len(data[0]) == 2


@pytest.mark.parametrize(
    ("images", "masks", "opened"),
    [
        ("{}/x.jpg", "masks/{}/x.png", "."),
        ("images/{}/x.jpg", "masks/{}/x_mask.png", "."),
        ("images/{}/x.jpg", "Masks/{}/x.png", "images"),
        ("train/{}/x.jpg", "masks/train/{}/x.png", "."),
        ("train/{}/x.jpg", "masks/train/{}/x.png", "train"),
        ("train/{}/x.jpg", "train/masks/{}/x.jpg.png", "."),
        ("{}/images/x.jpg", "{}/masks/x.png", "."),
        ("{0}/{0}.jpg", "masks/{}.png", "."),
    ],
)
def test_a_folder_of_masks_is_no_class(tmp_path, images, masks, opened):
    for name in ("cat", "dog"):
        save(tmp_path / images.format(name), GREY)
    save(tmp_path / masks.format("dog"), GREY)
    data = load(tmp_path / opened, image_size=SPOT.shape)
    assert (data.class_names, data.has_mask.tolist()) == (["cat", "dog"], [False, True])
    np.testing.assert_array_equal(masks_of(data)[1], SPOT)
    assert load(tmp_path / opened, masks=False).has_mask is None
    assert load_all(tmp_path).num_examples == 2


def test_photos_of_masks_are_a_class(tmp_path):
    for name in ("masks", "bare"):
        save(tmp_path / name / "1.png", np.random.default_rng(0).integers(0, 255, (9, 9), "uint8"))
    assert load(tmp_path).class_names == ["bare", "masks"]


def test_a_mask_of_no_image_or_of_two_is_named(tmp_path):
    for name in ("cat/a.png", "dog/a.png", "masks/dog/b.png"):
        save(tmp_path / name, GREY)
    with pytest.raises(ValueError, match=r"b\.png could belong to no image"):
        load(tmp_path)
    (tmp_path / "masks/dog/b.png").rename(tmp_path / "masks/a.png")
    with pytest.raises(ValueError, match=r"could belong to .*cat/a\.png or .*dog/a\.png"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("path,lesion,kind\na,masks/a.png,x\nb,,y", "lesion"),
        ("mask,scan,kind\na.png,a,x\nNA,b,y", None),
        ("path,kind\na,x\nb,y", None),
        ('path,box,kind\na,"[8, 8, 32, 16]",x\nb,,y', "box"),
        ("path,box,kind\na,8 8 20 16; 20 8 32 16,x\nb,,y", "box"),
        ("path,x,y,w,h,kind\na,8,8,12,8,x\na,20,8,12,8,x\nb,,,,,y", list("xywh")),
        ("path,x0,y0,x1,y1,kind\na,0.1667,0.25,0.6667,0.5,x\nb,,,,,y", ["x0", "y0", "x1", "y1"]),
    ],
)
def test_masks_and_boxes_in_a_table(tmp_path, text, column):
    for name in ("images/a.png", "images/b.png", "masks/a.png"):
        save(tmp_path / name, GREY)
    (tmp_path / "t.csv").write_text(text)
    data = load(tmp_path / "t.csv", mask_column=column, image_size=SPOT.shape).check()
    assert (data.class_names, data.has_mask.tolist()) == (["x", "y"], [True, False])
    np.testing.assert_array_equal(masks_of(data)[0], SPOT)


def test_wrong_masks_are_named(tmp_path):
    files = [save(tmp_path / "a.png", GREY)]
    for mask, message in [
        (save(tmp_path / "small.png", GREY[:9]), r"small\.png of .*a\.png is 48 x 9 pixels"),
        (tmp_path / "gone.png", r"no mask at .*gone\.png"),
        (np.where(SPOT, np.nan, 0), "NaN throughout"),
        ([(8, 8, 4, 16)], "not a left, top, right and bottom"),
        ([(8, 8, 400, 16)], "within its 48 x 32"),
    ]:
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            load(files, masks=[mask]).check()
    with pytest.raises(ValueError, match="1 images but 2 masks"):
        load(files, masks=[None, None])
