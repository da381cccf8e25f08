import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.captions.cleaning import clean
from datamodules.captions.reading import read_captions
from datamodules.errors import DataError

CLEAN = 'image,caption\na.jpg,"A café, at night"\na.jpg,A bar\nb c.jpg,A dog\n'
EXPECTED = {"a.jpg": ("A café, at night", "A bar"), "b c.jpg": ("A dog",)}


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "captions"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_captions([path])

    return read


def coco(images, annotations):
    return json.dumps(
        {
            "images": [{"id": image_id, "file_name": file} for image_id, file in images],
            "annotations": [
                {"id": number, "image_id": image_id, "caption": caption}
                for number, (image_id, caption) in enumerate(annotations)
            ],
        }
    )


SAME_CONTENT = {
    **{
        name: CLEAN.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")
    },
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "unquoted commas": CLEAN.replace('"', ""),
    "space before quote": CLEAN.replace("jpg,", "jpg, "),
    "title and empty rows": "My captions, 2024\n\n" + CLEAN.replace("bar\n", "bar\n,\n\n"),
    "repeated header": CLEAN.replace("bar\n", "bar\nimage,caption\n"),
    "padded": CLEAN.replace("\n", ",,\n"),
    "semicolons": "sep=;\nCAPTION;File Name\nA café, at night;a.jpg\nA bar;a.jpg\nA dog;b c.jpg",
    "pipes": "image_name| comment_number| comment\na.jpg| 0| A café, at night\n"
    "a.jpg| 1| A bar\nb c.jpg| 0| A dog",
    "row ids": "id\timage\ttext\n1\ta.jpg\tA café, at night\n2\ta.jpg\tA bar\n3\tb c.jpg\tA dog",
    "no header": "a.jpg\tA café, at night\na.jpg\tA bar\nb c.jpg\tA dog",
    "wide": 'image,caption_1,caption_2\na.jpg,"A café, at night",A bar\nb c.jpg,A dog',
    "lists": "filename\traw\na.jpg\t['A café, at night', 'A bar']\nb c.jpg\t[\"A dog\"]",
    "tokens": "Title\na.jpg#0\tA café, at night\nb c.jpg#0 A dog\n\na.jpg#1\tA bar\n",
    "tokens from a spreadsheet": 'a.jpg#0,"A café, at night"\na.jpg#1,A bar\nb c.jpg#0,A dog',
    "json lines": '{"file_name": "a.jpg", "text": ["A café, at night", "A bar"]}\n\n'
    '{"caption": "A dog", "file_name": "./b c.jpg"}',
    "json list": json.dumps([{"image": file, "captions": captions} for file, captions in EXPECTED.items()]),
    "coco": coco([(1, "a.jpg"), ("2", "b c.jpg")], [("1", "A café, at night"), (2, "A dog "), (1, "A bar")]),
    "karpathy": json.dumps(
        {"images": [{"filename": f, "sentences": [{"raw": c} for c in cs]} for f, cs in EXPECTED.items()]},
        indent=1,
    ),
}


@pytest.mark.parametrize("form", SAME_CONTENT)
def test_every_form_gives_the_same_captions(read, form):
    assert {image.file: image.captions for image in read(SAME_CONTENT[form])} == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("image,caption\n", "names no images"),
        ("a,b\n1,2", "needs a header"),
        ("a.jpg,0,A dog", "needs a header"),
        ("caption,image\nA dog, wet,a.jpg", "line 2: the header has 2 columns and this row has 3"),
        ("image,caption\na.jpg,A dog\nthat runs", "line 3"),
        ("image,caption,\na.jpg,A dog,checked", "line 2"),
        ('image,caption\na.jpg,"Stop sign\nb.jpg,A ruler of 12"\n', "line 2: a double quote opens"),
        ("image,text,description\na.jpg,x,y", "could be text or description"),
        ("image,caption\n,A dog", "line 2: the image's file name is missing"),
        ("image,caption,split\na.jpg,x,holdout", "'holdout' is not a split"),
        ("image,caption,split\na.jpg,x,train\na.jpg,y,test", "line 3: a.jpg is in test, but at .*line 2"),
        ("a.jpg#0\tA dog\nb.jpg A cat", "line 2: expected"),
        ('{"file_name": "a.jpg", "text": "x"}\n{"file_name": "b.jpg", "te', "line 2, column"),
        ("a.jpg#0\tA dog\tchecked", "line 1: a tab follows the caption"),
        ('{"image_id": NaN, "text": "x"}', "id should be a number or a name"),
        ('{"file_name": "a.jpg", "text": 3}', "a caption should be text"),
        ('{"images": [\n{"filename": ', "line 2.*not valid JSON"),
        pytest.param("[" * 100_000, "too deep", id="nesting"),
        ('{"images": [], "annotations": [{"bbox": []}]}', "captions_"),
        (coco([(1, "a.jpg")], [(2, "x")]), "image_id 2 is not among"),
        (coco([(1, "a.jpg"), (1, "b.jpg")], [(1, "x")]), "id 1 is b.jpg"),
        ("image,caption\na.jpg,Собака бежит".encode("cp1251"), "line 2: not UTF-8"),
        ("image,caption\na.jpg,草の上を走る犬".encode("shift_jis"), "line 2: not UTF-8"),
        (CLEAN.encode() + "c.jpg,café".encode("cp1252"), "line 5: not UTF-8"),
        (b"PK\x03\x04...", "spreadsheet"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused_by_place(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)


def test_a_quote_inside_a_bare_cell_is_text(read):
    images = read('image\tcaption\na.jpg\t"Stop" it says\nb.jpg\t"Unclosed\nc.jpg\tA cat\n')
    assert [image.captions[0] for image in images] == ['"Stop" it says', '"Unclosed', "A cat"]


@given(
    st.lists(st.text('ab ,;|\t"\n\u2028é', min_size=1).map(str.strip).filter(bool), min_size=1, max_size=5),
    st.sampled_from(",;|\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_reads_back_whatever_the_csv_module_writes(tmp_path_factory, captions, delimiter, quoting):
    text = io.StringIO()
    rows = [("caption", "image"), *((caption, "a.jpg") for caption in captions)]
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(rows)
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(text.getvalue().encode())
    assert read_captions([path])[0].captions == tuple(captions)


def test_ids_are_the_same_however_they_are_written(read):
    images = read("image_id,caption\n42,a\n042,b\n42.0,c\nx7,d")
    assert [(image.id, image.captions) for image in images] == [(42, ("a", "b", "c")), ("x7", ("d",))]


def test_split_folders_may_reuse_file_names(tmp_path):
    paths = [tmp_path / split / "metadata.jsonl" for split in ("train", "validation")]
    for path in paths:
        path.parent.mkdir()
        path.write_text('{"file_name": "1.png", "text": "x"}\n')
    images = read_captions([*paths, paths[0]])
    assert [(image.file, image.split, image.captions) for image in images] == [
        ("train/1.png", "train", ("x",)),
        ("validation/1.png", "val", ("x",)),
    ]


def test_real_coco_files_read_as_pycocotools_reads_them(real_data):
    from pycocotools.coco import COCO

    path = real_data / "coco-sample/annotations/captions_val2017.json"
    official = COCO()
    official.dataset = {key: json.loads(path.read_text())[key] for key in ("images", "annotations")}
    official.createIndex()
    assert {image.id: (image.file, image.split, list(image.captions)) for image in read_captions([path])} == {
        image_id: (
            image["file_name"],
            "val",
            [each["caption"].strip() for each in official.imgToAnns[image_id]],
        )
        for image_id, image in official.imgs.items()
    }


def test_real_karpathy_record(real_data):
    (image,) = read_captions([real_data / "coco-sample/karpathy_record.json"])
    assert (image.id, image.file, image.split) == (391895, "val2014/COCO_val2014_000000391895.jpg", "test")
    assert len(image.captions) == 5


@pytest.mark.parametrize(
    ("raw", "words"),
    [
        ("A man's 2 T-shirts.\n", "a mans t shirts"),
        ("A dog’s cafe\u0301", "a dogs café"),
        ("Собака бежит!", "собака бежит"),
        ("कुत्ता दौड़ता है।", "कुत्ता दौड़ता है"),
        ("一只狗在跑。", "一 只 狗 在 跑"),
        ("犬 が 走って いる", "犬 が 走って いる"),
        ("12 %", ""),
    ],
)
def test_cleaning(raw, words):
    assert clean(raw) == words
