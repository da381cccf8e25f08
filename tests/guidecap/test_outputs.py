import tarfile
from pathlib import Path

import pytest

from guidecap.errors import ExperimentError
from guidecap.outputs import check_replaceable, stamped, write_output


@pytest.mark.parametrize("content", [b'[{"image_id": 1, "caption": "A Boeing 747."}]', stamped(b"<p>Scores")])
def test_an_output_is_replaced_until_it_is_edited(tmp_path, content):
    path = tmp_path / "new" / "output"
    for each in (stamped(b"first"), b"second", content):
        check_replaceable(path, "--out")
        write_output(path, each)
    check_replaceable(path, "--out")
    for edited in (content + b"Notes", b"Notes" + content, b"Notes"):
        path.write_bytes(edited)
        with pytest.raises(ExperimentError, match="Move it, or choose another --out"):
            check_replaceable(path, "--out")


def test_another_tools_file_of_the_same_form_is_kept(tmp_path):
    write_output(tmp_path / "ours.json", b'[{"image_id": 1, "caption": "a cat"}]')
    (tmp_path / "theirs.json").write_bytes(b'[{"image_id": 1, "caption": "a dog"}]')
    with pytest.raises(ExperimentError, match="did not make it"):
        check_replaceable(tmp_path / "theirs.json", "--out")
    with pytest.raises(ExperimentError, match="is a folder"):
        check_replaceable(tmp_path, "--out")


def test_a_writer_that_was_killed_before_its_rename_leaves_a_replaceable_file(tmp_path):
    write_output(tmp_path / "scores.csv", b"old")
    write_output(tmp_path / "scores.csv", b"new")
    (tmp_path / "scores.csv").write_bytes(b"old")
    check_replaceable(tmp_path / "scores.csv", "--out")
    (tmp_path / "scores.csv").write_bytes(b"never written by a writer")
    with pytest.raises(ExperimentError, match="did not make it"):
        check_replaceable(tmp_path / "scores.csv", "--out")


def test_a_released_model_card_is_recognised_and_needs_no_hidden_file(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "release" / "693f717.tar.xz") as release:
        write_output(tmp_path / "README.md", release.extractfile("./exported/README.md").read())
    assert [path.name for path in tmp_path.iterdir()] == ["README.md"]
    check_replaceable(tmp_path / "README.md", "folder")
