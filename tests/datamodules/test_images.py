import struct
import zlib
from pathlib import PurePosixPath

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from datamodules.errors import DataError
from datamodules.images import file_names
from datamodules.images.file_names import NameIndex
from datamodules.images.pictures import find_images, open_image, upright_size


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("grey.jpg", Image.new("L", (8, 8), 100), (100, 100, 100)),
        ("cmyk.jpg", Image.new("CMYK", (8, 8), (0, 255, 255, 0)), (255, 0, 0)),
        ("clear.png", Image.new("RGBA", (8, 8), (0, 0, 0, 0)), (255, 255, 255)),
        ("half clear é.PNG", Image.new("LA", (8, 8), (0, 128)), (127, 127, 127)),
        ("deep.png", Image.fromarray(np.full((8, 8), 32768, np.uint16)), (128, 128, 128)),
        ("float.tif", Image.fromarray(np.full((8, 8), 0.5, np.float32)), (128, 128, 128)),
        ("blue.webp", Image.new("RGB", (8, 8), (0, 0, 200)), (0, 0, 200)),
        ("palette.gif", Image.new("RGB", (8, 8), (0, 255, 0)), (0, 255, 0)),
    ],
)
def test_colours_are_what_a_viewer_shows(tmp_path, name, image, colour):
    image.save(tmp_path / name)
    assert open_image(tmp_path / name).getpixel((4, 4)) == pytest.approx(colour, abs=3)


def test_a_rotated_photograph_is_turned_upright(tmp_path):
    image, exif = Image.new("RGB", (32, 16)), Image.Exif()
    image.paste("white", (0, 0, 16, 16))
    exif[ExifTags.Base.Orientation] = 6
    image.save(tmp_path / "a.jpg", exif=exif)
    upright = open_image(tmp_path / "a.jpg")
    assert upright.size == upright_size(tmp_path / "a.jpg") == (16, 32)
    assert upright.getpixel((8, 4))[0] > 240 and upright.getpixel((8, 28))[0] < 15


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    path = tmp_path / "a.png"
    Image.new("1", (1, 1)).save(path)
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(DataError, match="more than 160,000,000 pixels"):
        open_image(path)


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_jpeg_that_is_cut_short_counts_if_most_of_it_is_there(tmp_path, caplog, mode):
    path = tmp_path / "a.jpg"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (160, 96, 3), np.uint8)).convert(mode).save(
        path
    )
    whole, data = np.asarray(open_image(path)), path.read_bytes()
    path.write_bytes(data[: len(data) * 9 // 10])
    np.testing.assert_array_equal(np.asarray(open_image(path))[:100], whole[:100])
    assert "a.jpg is truncated" in caplog.text
    path.write_bytes(data[: len(data) // 3])
    with pytest.raises(DataError, match=r"only [23]\d% of the image"):
        open_image(path)


def test_finding_ignores_system_files_and_link_loops(tmp_path):
    for name in ("b.JPG", "a.png", "sub/c.webp", ".DS_Store", "._b.JPG", "Thumbs.db", "__MACOSX/d.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    assert [path.name for path in find_images([tmp_path])] == ["a.png", "b.JPG", "c.webp"]
    with pytest.raises(DataError, match="no such file"):
        find_images([tmp_path / "absent"])
    (tmp_path / "empty").mkdir()
    with pytest.raises(DataError, match="No images"):
        find_images([tmp_path / "empty"])


@pytest.mark.parametrize(
    ("wanted", "names", "found"),
    [
        ("a.jpg", ["sub/a.jpg", "a.jpg"], ["a.jpg"]),
        ("A.jpg", ["sub/a.jpg", "a.JPG"], ["a.JPG"]),
        ("café.jpg", ["cafe\u0301.jpg"], ["cafe\u0301.jpg"]),
        ("C:/photos/cats/1.jpg", ["cats/1.jpg", "dogs/1.jpg"], ["cats/1.jpg"]),
        ("42", ["val2014/COCO_val2014_000000000042.jpg"], ["val2014/COCO_val2014_000000000042.jpg"]),
        ("1.jpg", ["cats/1.jpg", "dogs/1.jpg"], ["cats/1.jpg", "dogs/1.jpg"]),
        ("cats/1.jpg", ["dogs/1.jpg"], []),
        ("1.jpg", ["1.png", "001.jpg"], []),
    ],
)
def test_names_match_loosely_but_never_another_image(wanted, names, found):
    assert NameIndex(names).matches(wanted) == found


NAMES = st.from_regex(r"([aAb]/){0,3}(1|01|x)(\.jpg|\.png)?", fullmatch=True)


def likeness(wanted, name):
    """The manual's rule, on whole parts of a path. None for another image, and more is closer."""
    one, other = PurePosixPath(wanted.lower()), PurePosixPath(name.lower())
    is_bare = not (one.suffix and other.suffix)
    if is_bare:
        one, other = one.with_suffix(""), other.with_suffix("")
    shorter, longer = sorted((one.parts, other.parts), key=len)
    if longer[-len(shorter) :] == shorter:
        return len(shorter), shorter == longer
    only_padding_differs = one.name.lstrip("0") == other.name.lstrip("0")
    return (0, False) if is_bare and len(shorter) == 1 and only_padding_differs else None


@given(st.sets(NAMES, max_size=12), NAMES)
def test_the_index_finds_what_comparing_every_name_finds(names, wanted):
    alike = {name: likeness(wanted, name) for name in names if likeness(wanted, name)}
    best = {name for name in alike if alike[name] == max(alike.values())}
    assert set(NameIndex(names).matches(wanted)) == ({wanted} & names or best)


def test_a_name_is_not_compared_with_its_namesakes_in_other_folders(monkeypatch):
    compared = []
    monkeypatch.setattr(file_names, "_closeness", lambda *pair: compared.append(pair) or 1)
    index = NameIndex(f"photos/{number}/front.jpg" for number in range(100))
    assert index.matches("7/front.jpg") == ["photos/7/front.jpg"] and not index.matches("gone/7/front.jpg")
    assert len(compared) == 1
