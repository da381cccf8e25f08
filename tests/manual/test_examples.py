"""Follows each page from top to bottom, as a reader would. A block that nothing here checks fails."""

import csv
import json
import re
from pathlib import Path

import pytest

from datamodules.captions.reading import read_captions
from guidecap import evaluate
from guidecap.config.recipes import resolve
from guidecap.studies.plan import plan_study
from tests.manual.pages import PAGES, ROOT, blocks, save_files
from tests.manual.shell import check_without_running, commands_in, parse


def dataset(name):
    return f"guidecap prepare data/{name} --captions dataset_coco.json --images images"


def run(preset, name=None, settings=""):
    return f"guidecap train {preset} data=data/coco out=runs/{name or preset} {settings}"


# What a page takes its reader to have made already. Their own files are in conftest.py.
BEFORE = {
    "adding-a-method.md": [dataset("mine")],
    "cluster.md": [dataset("coco")],
    "compare.md": [
        dataset("coco"),
        dataset("mine"),
        run("updown"),
        *(run("updown", f"updown-seed{seed}", f"seed={seed}") for seed in (1, 2)),
        run("updown-hsg"),
        run("updown-hsg", "updown-hsg-seed1", "seed=1"),
    ],
    "guides.md": [f"{dataset('other')} --backbone google/siglip2-base-patch16-224"],
    "language-model.md": [dataset("mine")],
    "ltg.md": ["guidecap download coco coco"],
    "reproducing.md": [dataset("ltg"), dataset("hsg")],
    "results.md": [dataset(name).replace("data/", "data-") for name in ("few", "inception")],
    "train.md": [dataset("mine"), dataset("coco")],
    "wandb.md": [dataset("coco")],
}
# These pages are followed after another, in its folder, so that the runs that they need are trained once.
THEN = {
    "adding-a-method.md": ["extending.md"],
    "compare.md": ["evaluate.md", "diagnose.md", "report.md", "export.md", "fine-tune.md", "other-models.md"],
    "train.md": ["runs.md", "studies.md"],
}
FIRST_PAGES = {page for page in PAGES if blocks(page)}.difference(*THEN.values())


class Reader:
    def __init__(self, guidecap, capfd):
        self.guidecap, self.capfd = guidecap, capfd
        self.printed = []  # by each guidecap command and each block of Python
        self.shown = ""  # by the latest block of shell, on both streams
        self.planned = []  # the folders of studies that were too large to run

    def shell(self, script):
        commands = commands_in(script)
        assert commands, script
        self.shown = ""
        for words in commands:
            self.command(words)

    def command(self, words):
        match words:
            case ["srun", *arguments]:
                self.command(arguments[arguments.index("guidecap") :])
            case ["guidecap", "study", name, *_] if (ROOT / f"experiments/studies/{name}.yaml").exists():
                # Dozens of runs. Planning checks the settings of each.
                given = parse(*words[1:])
                study = plan_study(name, given["settings"], needs_data=not given["tables_only"])
                assert study.runs and (study.dataset or given["tables_only"]), words
                self.planned.append(f"{study.out.relative_to(Path.cwd())}/")
            case ["guidecap", *arguments] if any(out in word for out in self.planned for word in arguments):
                check_without_running(words)
            case ["guidecap", *arguments]:
                outcome = self.guidecap(*arguments)
                assert outcome.code == 0, f"{words}\n{outcome.err}"
                self.printed.append(outcome.out)
                self.shown += outcome.err + outcome.out
            case _:
                check_without_running(words)

    def python(self, code):
        self.capfd.readouterr()
        self.names = {}
        exec(code, self.names)
        self.printed.append(self.capfd.readouterr().out)


@pytest.mark.filterwarnings("ignore::pytorch_lightning.utilities.warnings.PossibleUserWarning")
@pytest.mark.parametrize("page", sorted(FIRST_PAGES))
def test_a_reader_can_follow_the_page(page, readers_folder, guidecap, capfd):
    reader = Reader(guidecap, capfd)
    for line in BEFORE.get(page, ()):
        reader.shell(line)
    for each in (page, *THEN.get(page, ())):
        follow(each, reader)


def follow(page, reader):
    reader.printed = []
    save_files(page)
    if page == "extending.md":
        save_a_methods_inputs()
    if page == "other-models.md":  # A tiny model, in a folder that has the real one's name.
        from tests.tiny_captioners import save_captioner

        save_captioner(Path("HuggingFaceTB/SmolVLM-256M-Instruct"))
    if page == "language-model.md":
        from tests.tiny_language_models import save_language_model

        texts = re.findall(r'"raw": "(.*?)"', Path("captions.json").read_text())
        for name in ("distilbert/distilgpt2", "openai-community/gpt2"):
            Path(name).mkdir(parents=True)
            save_language_model(Path(name), texts=texts)
    for block in blocks(page):
        if block.file:
            others = "".join(each.text for each in blocks(page) if each != block)
            module = block.file.removesuffix(".py") + ":"
            assert block.file in others or module in others, f"No example uses {block.file}"
        elif block.language in ("sh", "bash"):
            reader.shell(block.text)
        elif block.language == "python":
            reader.python(block.text)
        elif block.language == "text":
            check_output(block.text, reader.shown)
        elif block.language == "csv":
            check_captions(block.text)
        elif block.language == "bibtex":
            assert re.fullmatch(r"@\w+\{\w+(,\n +\w+ += \{.*\})+\n\}\n", block.text)
        elif block.text.startswith("run.json"):
            check_run_folder(reader, block.text)
        else:
            pytest.fail(f"Nothing checks this block of {page}:\n{block.text}")
    if page in AFTER:
        AFTER[page](reader)


# What depends on the reader's photographs: the verdict, a caption, figures, rules, and which run is the best.
VERDICT = (
    r"but is not significantly different from \w+ \S+"
    r"|and leads \w+ \S+ by more than the choice of images explains\."
).replace(" ", r"\s+")
VARYING = re.compile(rf"{VERDICT}|\t.*|[~*+-]?\d+([.,:]\d+)*( [kM]B)?|─+|control|guided")


def check_output(quoted, shown):
    printed = " ".join(VARYING.sub("#", shown).split())
    for line in VARYING.sub("#", quoted).splitlines():
        assert line == "…" or " ".join(line.split()) in printed, f"{line}\nis not like any line of\n{shown}"


def check_captions(text):
    Path("example.csv").write_text(text)
    first, *_ = read_captions([Path("example.csv")])
    assert len(first.captions) == 2


def check_run_folder(reader, listing):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WANDB_MODE", "offline")
        reader.shell("guidecap train fc data=data/mine out=runs/next init=runs/fc cross_entropy.epochs=2")
    evaluate("runs/next", metrics="cider")
    for name in re.findall(r"^\S+", listing, re.MULTILINE):
        assert Path("runs/next", name.replace("STAGE", "cross_entropy")).exists(), name


def logged(run, *names):
    rows = csv.DictReader(Path("runs", run, "metrics.csv").read_text().splitlines())
    return next([float(row[name]) for name in names] for row in rows if all(row[name] for name in names))


def save_a_methods_inputs():
    """Weighted captions, and a tiny text encoder in a folder that has the real one's name."""
    from tests.lightning_modules.own_parts import save_encoder, save_tokenizer

    save_tokenizer(save_encoder("sentence-transformers/all-MiniLM-L6-v2"))
    header, *rows = Path("captions.csv").read_text().splitlines()
    weighted = (f"{row},{place % 3 / 2}" for place, row in enumerate(rows))
    Path("rated.csv").write_text("\n".join([f"{header},weight", *weighted]))


def after_adding_a_method(reader):
    loss, words, states, spread = logged(
        "focused", "train/loss", "train/words", "train/states", "train/spread"
    )
    weight = resolve("focused.yaml", ["size=tiny"]).hsg.cross_entropy_weight
    assert spread > 1
    assert loss == pytest.approx(words + weight * states + 0.05 * spread, rel=1e-4)


def after_extending(reader):
    loss, words, alignment = logged("aligned", "train/loss", "train/words", "train/alignment")
    assert 0 < alignment < 2 and loss == pytest.approx(words + alignment, rel=1e-4)
    assert logged("measured", "train/error")[0] > 0
    assert logged("short", "train/sample_reward")[0] < 0  # Which CIDEr alone never is.
    assert logged("distilled", "train/soft_words")[0] > 0
    assert reader.names["module"].trainer.callback_metrics["train/state_policy"].isfinite()
    assert any("Too long" in printed for printed in reader.printed)
    assert evaluate("runs/short", metrics="brevity:TooLong=0")["TooLong"] == 1


def after_evaluation(reader):
    assert len(json.loads(Path("captions_test2014_NAME_results.json").read_text())) == 10


def after_python(reader):
    caption, best = reader.printed[0].splitlines()
    assert "not_told_from" in best and Path("attention.pdf").read_bytes().startswith(b"%PDF")
    assert reader.guidecap("caption", "my-model", "photo.jpg", "--beam", 3).out == f"photo.jpg\t{caption}\n"


def after_readme(reader):
    from_command, from_python = reader.printed[-2:]
    assert from_command == f"photo.jpg\t{from_python}"


def after_tutorial(reader):
    after_readme(reader)
    assert "guided" in Path("report.html").read_text(encoding="utf-8")


def after_studies(reader):
    assert all(Path("studies/mine/my-study" + ending).exists() for ending in (".md", ".tex", ".csv"))
    assert {path.suffix for path in Path("studies/rate").glob("[!.]*-differences.*")} == {".csv", ".svg"}


AFTER = {
    "adding-a-method.md": after_adding_a_method,
    "evaluate.md": after_evaluation,
    "extending.md": after_extending,
    "use-python.md": after_python,
    "README.md": after_readme,
    "studies.md": after_studies,
    "tutorial.md": after_tutorial,
}


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("curl example", "no check for"),
        ("make everything", "everything"),
        ("pip install guidecap-0.0.1-py3-none-any.whl", "0.0.1"),
        ("pip install '.[missing]'", "missing"),
        ("python -m benchmarks --only missing", "missing"),
        ("guidecap evaluate run --bean 3", "No such option"),
        ("guidecap study hsg-table1 data=data out=out model.hiden=8", "no setting model.hiden"),
        ("guidecap study hsg-table1 records=r out=o --tables-only; guidecap info o/run --bean", "--bean"),
        ("guidecap compare runs/none*", "no match"),
    ],
)
def test_a_wrong_example_is_caught(script, message, guidecap, capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Exception, match=message):
        Reader(guidecap, capfd).shell(script)


def test_output_of_another_shape_is_caught():
    check_output("epoch 1/8: val/cider 0.09\n…", "epoch 1/1: val/cider 1.25\n")
    with pytest.raises(AssertionError, match="is not like"):
        check_output("epoch 1/8: CIDEr 0.09", "epoch 1/1: val/cider 1.25\n")
