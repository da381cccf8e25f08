import pytest

from guidecap.commands import demo


@pytest.mark.slow
def test_the_demo_ends_with_a_report_and_can_be_given_again(guidecap, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "SCENES", {"train": 16, "val": 4, "test": 6})
    monkeypatch.setenv("WANDB_MODE", "disabled")
    out = tmp_path / "my demo"

    done = guidecap("demo", "--out", out)

    assert done.code == 0, done.err
    page = (out / "report.html").read_text(encoding="utf-8")
    assert page.count("data:image/webp") == 6 and all(method in page for method in demo.METHODS)
    assert f"Open {out / 'report.html'}" in done.out
    again = guidecap("demo", "--out", out)
    assert again.out == done.out and again.err.count("nothing to do") == len(demo.METHODS)


def test_the_demo_leaves_a_folder_of_other_files_alone(guidecap, tmp_path):
    (tmp_path / "notes.txt").touch()
    done = guidecap("demo", "--out", tmp_path)
    assert done.code == 1 and "already holds other files" in done.err
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
