"""Small files that would take gigabytes."""

import gzip
import io
import zipfile

import pytest

from datamodules.captions.reading import read_captions
from datamodules.errors import DataError
from tests.datamodules.test_caption_reading import workbook

TABLE = {"Sheet": [["image", "caption"], ["a.jpg", "A dog"]]}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "captions").write_bytes(content)
        return {image.file: image.captions for image in read_captions([tmp_path / "captions"], **options)}

    return read


def zipped(parts):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    return data.getvalue()


def with_cells(cells):
    """The workbook, with text at such places as ("Z", 9)."""
    with zipfile.ZipFile(io.BytesIO(workbook(TABLE))) as book:
        parts = {name: book.read(name).decode() for name in book.namelist()}
    form = '<row r="{1}"><c r="{0}{1}" t="inlineStr"><is><t xml:space="preserve">{2}</t></is></c></row>'
    rows = "".join(form.format(*place, text) for place, text in cells.items())
    return zipped({name: part.replace("</sheetData>", f"{rows}</sheetData>") for name, part in parts.items()})


def test_a_gzip_file_of_gigabytes_is_refused(read):
    with pytest.raises(DataError, match=r"unpacks to over \d+ MB.*unpack it first"):
        read(gzip.compress(b"a.jpg,A dog\n" * 10**5) * 1000)


def test_a_file_past_the_largest_size_is_not_read(tmp_path):
    with (tmp_path / "captions").open("wb") as file:
        file.truncate(9 * 10**9)
    with pytest.raises(DataError, match="larger than 8 GB"):
        read_captions([tmp_path / "captions"])


@pytest.mark.parametrize(
    ("rows", "length", "listed"), [(3 * 10**6, 5, False), (10**5, 10**4, False), (10**5, 10**4, True)]
)
def test_a_tiny_parquet_file_of_repeated_rows_is_refused(read, rows, length, listed):
    parquet = pytest.importorskip("pyarrow.parquet")
    import pyarrow

    images, captions = (
        pyarrow.DictionaryArray.from_arrays(pyarrow.repeat(0, rows), [text])
        for text in ("a.jpg", "a" * length)
    )
    captions = pyarrow.FixedSizeListArray.from_arrays(captions, 1) if listed else captions
    table = pyarrow.table({"image": images, "caption": captions})
    parquet.write_table(table, data := io.BytesIO(), store_schema=False)
    assert data.tell() < 50_000
    with pytest.raises(DataError, match="unpacks to over 100 MB"):
        read(data.getvalue())


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_of_any_encoding_is_measured_and_read(read, encoding):
    parquet = pytest.importorskip("pyarrow.parquet")
    import pyarrow

    rows = [
        {"image": f"{n}.jpg", "caption": "A dog", "more": {"tags": ["x", None], "n": n}} for n in range(3)
    ]
    options = {"use_dictionary": False, "column_encoding": {"caption": encoding}, "row_group_size": 2}
    parquet.write_table(pyarrow.Table.from_pylist(rows), data := io.BytesIO(), **options)
    assert read(data.getvalue()) == {f"{n}.jpg": ("A dog",) for n in range(3)}


@pytest.mark.parametrize("column", ["Z", "XFD"])
def test_a_stray_space_in_a_far_cell_changes_nothing(read, column):
    assert read(with_cells({(column, 1_048_576): " "})) == {"a.jpg": ("A dog",)}


def test_a_far_row_is_named_by_its_own_number(read):
    with pytest.raises(DataError, match="row 1048576: the image's file name is missing"):
        read(with_cells({("B", 1_048_576): "A cat"}))


def test_a_stray_space_far_down_an_open_document_sheet_changes_nothing(read):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    empty = '<table:table-cell table:number-columns-repeated="25"/>'
    rows = [f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>" for row in TABLE["Sheet"]]
    rows.append(f'<table:table-row table:number-rows-repeated="1048573">{empty}</table:table-row>')
    rows.append(f"<table:table-row>{empty}{cell.format('<text:s/>')}</table:table-row>")
    parts = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest:manifest/>",
        "content.xml": f'<table:table table:name="Sheet">{"".join(rows)}</table:table>',
    }
    assert read(zipped(parts)) == {"a.jpg": ("A dog",)}


def test_a_workbook_that_unpacks_too_far_is_refused(read):
    with pytest.raises(DataError, match="unpacks to over 100 MB"):
        read(zipped({"xl/sharedStrings.xml": bytes(101 * 10**6)}))
