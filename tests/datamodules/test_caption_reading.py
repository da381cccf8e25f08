import csv
import gzip
import io
import json
import shlex
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.captions.cleaning import clean
from datamodules.captions.reading import read_captions
from datamodules.errors import DataError
from datamodules.images.file_names import stem_of

CLEAN = 'image,caption\na.jpg,"A café, at night"\na.jpg,A bar\nb c.jpg,A dog\n'
EXPECTED = {"a.jpg": ("A café, at night", "A bar"), "b c.jpg": ("A dog",)}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "captions"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_captions([path], **options)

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


PAIRS = [(file, caption) for file, captions in EXPECTED.items() for caption in captions]
RECORDS = [{"image": file, "caption": caption} for file, caption in PAIRS]
COLUMNS = {"image": [file for file, _ in PAIRS], "caption": [caption for _, caption in PAIRS]}
JSON_LAYOUTS = {
    "under a key": {"name": "x", "licenses": [{"id": 1, "url": "u"}], "data": RECORDS},
    "two keys down": {"info": {"year": 2020}, "dataset": {"size": 3, "items": RECORDS}},
    "under images": EXPECTED,
    "under images, under a key": {"version": 1, "captions": EXPECTED},
    "objects under images": {file: {"captions": captions, "width": 3} for file, captions in EXPECTED.items()},
    "pycocoevalcap's": {f: [{"id": 1, "caption": c} for c in cs] for f, cs in EXPECTED.items()},
    "grouped": {"bars": RECORDS[:2], "dogs": RECORDS[2:]},
    "annotations with files": {"annotations": RECORDS},
    "pairs": PAIRS,
    "columns": COLUMNS,
    "pandas' columns": {name: dict(enumerate(values)) for name, values in COLUMNS.items()},
    "pandas' index": dict(enumerate(RECORDS)),
    "pandas' split": {"columns": list(COLUMNS), "index": [0, 1, 2], "data": PAIRS},
    "pandas' gaps": [
        *RECORDS,
        {"image": "a.jpg", "caption": float("nan")},
        {"image": "a.jpg", "caption": None},
    ],
    "raw beside clean": [record | {"raw_caption": "[OC]"} for record in RECORDS],
    "repeated references": [
        {"image_path": f, "caption_str": c, "reference_strs": EXPECTED[f]} for f, c in PAIRS
    ],
}
SAME_CONTENT = {
    **{name: json.dumps(layout) for name, layout in JSON_LAYOUTS.items()},
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "missing values": 'image,caption1,caption2\na.jpg,"A café, at night",NA\n'
    "a.jpg,#N/A,A bar\nb c.jpg,A dog,nan",
    "R's row names": '"image"\t"caption"\n'
    + "".join(f'"{n}"\t"{f}"\t"{c}"\n' for n, (f, c) in enumerate(PAIRS)),
    "R's default": '"image" "caption"\n' + "".join(f'"{n}" "{f}" "{c}"\n' for n, (f, c) in enumerate(PAIRS)),
    "pandas' row numbers": ",image,caption\n" + "".join(f'{n},{f},"{c}"\n' for n, (f, c) in enumerate(PAIRS)),
    "caption first, no header": "".join(f"{c}\t{f}\n" for f, c in PAIRS),
    "unquoted commas, no header": "".join(f"{f},{c}\n" for f, c in PAIRS),
    "open_clip's": "filepath\ttitle\n" + "".join(f"{f}\t{c}\n" for f, c in PAIRS),
    "space after quote": CLEAN.replace('night"', 'night" '),
    "a picture in a cell": "image,bytes,caption\n"
    + "".join(f'{f},{"0" * 200_000},"{c}"\n' for f, c in PAIRS),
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
    "tokens with a language": "".join(f"{f}#en#0 {c}\n" for f, c in PAIRS),
    "a list of one file": json.dumps([{"image_path": [f], "caption": c} for f, c in PAIRS]),
    "flags in a table": "image\tcaption\tis_rejected\na.jpg\tSpam\tTRUE\n"
    + "".join(f"{f}\t{c}\tFALSE\n" for f, c in PAIRS),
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
        ("a,b\n1,2", "line 1: cannot tell which fields"),
        ("a.jpg,0,A dog", "--image-field 0 --caption-field 2"),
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
        ('// Mine\n{"a.jpg": "A dog"}', "line 1, column 1: not valid JSON"),
        ('{"file_name": "a.jpg", "text": 3}', "a caption should be text"),
        ('{"images": [\n{"filename": ', "line 2.*not valid JSON"),
        pytest.param("[" * 100_000, "nested too deeply", id="nesting"),
        ('{"images": [], "annotations": [{"bbox": []}]}', "captions_"),
        (coco([(1, "a.jpg")], [(2, "x")]), "image_id 2 is not among"),
        (coco([(1, "a.jpg"), (1, "b.jpg")], [(1, "x")]), "id 1 is b.jpg"),
        ("image,caption\na.jpg,A dog,checked\nb.jpg,A cat,checked", "line 2: there is an extra column"),
        ("image,caption\na.jpg, A dog, 4\nb.jpg, A cat, 5", "extra column .*here it holds '4'"),
        ("image\tcaption\na.jpg\tA dog\tseen twice", "extra column"),
        ("image,caption\na.jpg,A dog\nb.jpg,A cat\nc.jpg,A cow,test", "line 4: the header has 2 columns"),
        pytest.param('{"image": "a.jpg", "text": "x", "n": ' + "9" * 5000 + "}", "too long", id="number"),
        pytest.param('{"a":' * 900 + "1" + "}" * 900, "captions", id="nested objects"),
        (
            json.dumps({"a": RECORDS, "b": RECORDS, "n": 2}),
            "could be under a or b(?s:.*)--image-field a.image",
        ),
        (gzip.compress(CLEAN.encode(), mtime=0)[:30], "not a complete gzip file"),
        (b"PAR1...", "not a complete Parquet file"),
        (b"\x89PNG\r\n\x1a\n" + bytes(40), "not a text file"),
        (CLEAN.encode() + "c.jpg,café".encode("cp1252"), "line 5: not utf-8"),
        (b"PK\x03\x04...", "spreadsheet"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused_by_place(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("caption", "encoding"),
    [
        ("Kırmızı uçurtma kumsalın üstünde, ağacın yanında", "cp1254"),
        ("Собака бежит по траве", "cp1251"),
        ("草の上を走る犬", "shift_jis"),
        ("一只狗在草地上奔跑", "gbk"),
        ("A man’s “piñata” – £5", "cp1252"),
    ],
)
def test_another_encoding_is_read_and_named(read, caplog, caption, encoding):
    caplog.set_level("INFO", "datamodules")
    assert (
        read("image,caption\na.jpg,A dog")
        and read(f"image\tcaption\na.jpg\t{caption}")[0].captions == (caption,)
        and not caplog.text
    )
    assert read(f"image\tcaption\na.jpg\t{caption}".encode(encoding))[0].captions == (caption,)
    assert "--encoding" in caplog.text


def test_an_encoding_can_be_named(read):
    assert read(CLEAN.encode("cp850"), encoding="cp850")[0].captions == EXPECTED["a.jpg"]
    with pytest.raises(DataError, match="--encoding ansi is not known"):
        read(CLEAN, encoding="ansi")


TURNS = [
    {"pic": f, "talk": [{"from": "a", "say": "<image> Tell me what is in it"}, {"from": "b", "say": c}]}
    for f, c in PAIRS
]


@pytest.mark.parametrize(
    ("content", "image", "caption"),
    [
        ("n;Bild;Text DE\n" + "".join(f"1;{f};{c}\n" for f, c in PAIRS), "Bild", "Text DE"),
        ("".join(f"{f}\t0\t{c}\n" for f, c in PAIRS), "0", "2"),
        (
            json.dumps({"n": 3, "rows": [{"a": {"b": f}, "en": {"alt": c}} for f, c in PAIRS]}),
            "a.b",
            "en.alt",
        ),
        (
            "\n".join(json.dumps({"a/b": f, "c.d": [{"e": c} for c in cs]}) for f, cs in EXPECTED.items()),
            "a/b",
            "c.d.e",
        ),
        (json.dumps(TURNS), "pic", "talk.1.say"),
        (json.dumps({"pic": COLUMNS["image"], "alt": COLUMNS["caption"]}), "pic", "alt"),
        (json.dumps({f: {"alt": cs, "n": 1} for f, cs in EXPECTED.items()}), "id", "alt"),
        (
            coco([(1, "a.jpg"), (2, "b c.jpg")], [(1 + (f[0] == "b"), c) for f, c in PAIRS]).replace(
                "caption", "de"
            ),
            "image_id",
            "de",
        ),
    ],
    ids=range(8),
)
def test_a_refusal_shows_the_options_that_read_the_file(read, content, image, caption):
    with pytest.raises(DataError, match="The fields are") as refusal:
        read(content)
    assert str(refusal.value).endswith(shlex.join(["--image-field", image, "--caption-field", caption]))
    images = read(content, image_field=image, caption_field=caption)
    assert {image.file: image.captions for image in images} == EXPECTED
    for wrong in ("absent", f"{caption}.absent"):
        with pytest.raises(DataError, match="The fields are"):
            read(content, image_field=image, caption_field=wrong)


@pytest.mark.parametrize(
    "content",
    [
        "image,caption\na.jpg,A dog, wet,train\nb.jpg,A train,Validation",
        json.dumps(
            {
                "train": [{"image": "a.jpg", "text": "A dog, wet"}],
                "val2014": {"b.jpg": "A train"},
                "info": {"a": 1},
            }
        ),
        json.dumps(
            [
                {"image": "a.jpg", "text": "A dog, wet", "set_name": "train"},
                {"image": "b.jpg", "text": "A train", "set_name": "dev"},
            ]
        ),
    ],
)
def test_splits_are_read_wherever_they_stand(read, content):
    found = [(image.split, *image.captions) for image in read(content)]
    assert found == [("train", "A dog, wet"), ("val", "A train")]


def test_an_image_may_be_called_train(read):
    images = read(json.dumps({"train": ["A train"], "test": ["An exam"]}))
    assert [(image.id, image.split) for image in images] == [("train", None), ("test", None)]


@pytest.mark.parametrize(
    "content",
    [
        "image| n| comment\na.jpg| 0| A dog\na.jpg| 1 A cat\na.jpg| 2| A cow",
        "\na.jpg#0\tA dog\na.jpg A cat\na.jpg#2\tA cow",
        '\n{"image": "a.jpg", "text": "A dog"}\n{"image": "a.j\n{"image": "a.jpg", "text": "A cow"}',
    ],
)
def test_a_broken_row_can_be_skipped(read, content):
    bad_rows = []
    assert read(content, bad_rows=bad_rows)[0].captions == ("A dog", "A cow")
    assert len(bad_rows) == 1 and "line 3" in bad_rows[0]
    with pytest.raises(DataError, match="line 3"):
        read(content)


@pytest.mark.parametrize("line", ["{}.jpg A dog, wet", "{}.jpg: A dog, wet", "COCO_val2014_{}#0\tA dog, wet"])
def test_a_name_and_a_caption_on_each_line(read, line):
    images = read("\n".join(line.format(number) for number in (1, 2)))
    assert [(stem_of(image.file), *image.captions) for image in images] == [(n, "A dog, wet") for n in "12"]


def test_escaped_quotes_are_quotes(read):
    assert read('"image","caption"\n"a.jpg","A \\"stop\\" sign, red"')[0].captions == ('A "stop" sign, red',)


def test_parquet_is_read_without_its_pictures(tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    import pyarrow

    rows = [{"image": {"bytes": b"\xff", "path": file}, "caption": cs} for file, cs in EXPECTED.items()]
    parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "train-0.parquet")
    assert {image.file: image.captions for image in read_captions([tmp_path])} == EXPECTED


def test_a_workbooks_sheets_are_read(read):
    sheets = {
        "Notes": [["Made in May"]],
        "Train": [
            ["My captions"],
            [],
            ["Image ID", "Caption 1", "Caption 2"],
            [42, "A café, at night", "#N/A"],
        ],
        "Test": [["image_id", "caption"], [7, "A dog"]],
    }
    found = [(image.file, image.split, image.captions, image.place[-5:]) for image in read(workbook(sheets))]
    assert found == [("42", "train", ("A café, at night",), "row 4"), ("7", "test", ("A dog",), "row 2")]


def workbook(sheets):
    def cell(value):
        return (
            f"<c><v>{value}</v></c>"
            if isinstance(value, int)
            else f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        )

    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as book:
        names = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
        book.writestr("xl/workbook.xml", f"<workbook><sheets>{names}</sheets></workbook>")
        kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
        link = '<Relationship Id="{}" Type="' + kind + '/{}" Target="{}.xml"/>'
        links = "".join(link.format(name, "worksheet", f"worksheets/{name}") for name in sheets)
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        book.writestr(
            "_rels/.rels",
            f"<Relationships>{link.format('a', 'officeDocument', 'xl/workbook')}</Relationships>",
        )
        for name, rows in sheets.items():
            body = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            book.writestr(
                f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{body}</sheetData></worksheet>"
            )
    return data.getvalue()


@pytest.mark.parametrize(
    "files",
    [
        {
            "a.jpg": "",
            "a.txt": "A dog\n\nA pup\n",
            "x/b.png": "",
            "x/b.png.txt": "A cat",
            "README.txt": "Hello",
        },
        {"a.jpg": "", "a.txt": "dog, 1pup", "a.caption": "A dog\nA pup", "b.jpg": "", "b.caption": "A cat"},
        {"images/a.jpg": "", "images/b.jpg": "", "text/a.txt": "A dog\nA pup", "text/b.txt": "A cat"},
        {"a.txt": "A dog\nA pup", "b.txt": "A cat"},
        {"README.txt": "Hello", "metadata.csv": "file_name,text\na.jpg,A dog\na.jpg,A pup\nb.jpg,A cat"},
    ],
)
def test_a_folder_of_captions(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    found = {Path(image.file).stem: image.captions for image in read_captions([tmp_path])}
    assert found == {"a": ("A dog", "A pup"), "b": ("A cat",)}


@given(
    st.recursive(
        st.none() | st.integers() | st.floats() | st.sampled_from(["", "a.jpg", "A dog", "train"]),
        lambda inner: (
            st.lists(inner, max_size=3)
            | st.dictionaries(
                st.sampled_from(["id", "image", "images", "caption", "annotations", "val", "x"]), inner
            )
        ),
    ),
    st.sampled_from([None, "x.0", "images.x"]),
)
def test_any_json_is_read_or_refused(tmp_path_factory, document, field):
    path = tmp_path_factory.getbasetemp() / "any.json"
    path.write_text(json.dumps(document))
    with suppress(DataError):
        images = read_captions([path], caption_field=field)
        assert images and all(isinstance(caption, str) for image in images for caption in image.captions)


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
