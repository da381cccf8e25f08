"""Other people's image-to-text models, through `caption`, `evaluate`, `compare` and `report`."""

import csv
import functools
import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants
from PIL import Image
from safetensors.torch import load_file, save_file

import guidecap as api
from datamodules.dataset import Dataset
from guidecap.errors import ExperimentError
from guidecap.evaluation.external import captioner, evaluation
from guidecap.evaluation.external.captioner import CHAT_PROMPT, ExternalCaptioner
from tests.local_hub import local_hub

transformers = pytest.importorskip("transformers")
from tests.tiny_captioners import save_captioner  # noqa: E402

UNKNOWN = "(training data unknown)"
LENGTH = 6


@pytest.fixture(autouse=True)
def quickly(tmp_path, monkeypatch):
    """Short captions, an empty cache and no Java."""
    for module in (captioner, evaluation):
        monkeypatch.setattr(module, "MAX_NEW_TOKENS", LENGTH)
    monkeypatch.setenv("GUIDECAP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("COLUMNS", "200")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return functools.cache(lambda kind, seed=0: save_captioner(tmp_path_factory.mktemp(kind), kind, seed))


@pytest.fixture
def chat(saved, tmp_path):
    return shutil.copytree(saved("chat"), tmp_path / "chat")


@pytest.fixture(scope="module")
def files(scenes_data):
    dataset = Dataset(scenes_data)
    return [scenes_data.parent / "images" / dataset.images[at].file for at in dataset.indices("test")]


@pytest.fixture(scope="module")
def pictures(files):
    """Of several shapes."""
    sizes = [(64, 64), (64, 24), (24, 64), (40, 40), (64, 20)]
    return [Image.open(file).convert("RGB").resize(size) for file, size in zip(files, sizes, strict=False)]


@pytest.fixture
def captioned(monkeypatch):
    """Every image that a network is given."""
    images, describe = [], ExternalCaptioner.describe

    def counting(self, batch, search):
        images.extend(batch)
        return describe(self, batch, search)

    monkeypatch.setattr(ExternalCaptioner, "describe", counting)
    return images


@pytest.fixture
def evaluate(scenes_data, captioned, tmp_path):
    """Gives the captions, and how many of them were new."""

    def run(model, **options):
        captioned.clear()
        api.evaluate(model, data=scenes_data, metrics="cider", predictions=tmp_path / "out.json", **options)
        return [each["caption"] for each in json.loads((tmp_path / "out.json").read_text())], len(captioned)

    return run


@pytest.mark.parametrize("prompt", [None, "a photo of"])
@pytest.mark.parametrize("kind", ["chat", "git", "blip", "encoder-decoder"])
def test_a_batch_gives_the_same_captions_as_one_at_a_time(saved, pictures, kind, prompt):
    model = api.load(saved(kind), prompt=prompt)
    for beam in (1, 2):
        captions = model.caption(pictures, beam=beam)
        assert captions == [model.caption(picture, beam=beam) for picture in pictures]
    assert len(set(model.caption(pictures))) > 1


@pytest.mark.parametrize("kind", ["chat", "git", "blip", "encoder-decoder"])
def test_a_caption_is_what_the_model_writes_after_the_prompt(saved, pictures, kind):
    """Against each model's documented use, with the prompt's tokens given by hand."""
    folder, picture = saved(kind), pictures[0]
    network = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    closed = tokenizer("a photo of", return_tensors="pt").input_ids
    inputs, start = transformers.AutoImageProcessor.from_pretrained(folder)(picture, return_tensors="pt"), 4
    if kind == "chat":
        inputs = transformers.AutoProcessor.from_pretrained(folder)(
            picture, "[CLS] user <image> a photo of assistant", add_special_tokens=False, return_tensors="pt"
        )
        start = inputs.input_ids.size(1)
    else:
        name = "decoder_input_ids" if kind == "encoder-decoder" else "input_ids"
        inputs[name] = closed if kind == "blip" else closed[:, :-1]
    tokens = network.generate(**inputs, max_new_tokens=LENGTH)[0, start:]
    expected = tokenizer.decode(tokens, skip_special_tokens=True)
    assert expected and api.load(folder, prompt="a photo of").caption(picture) == expected


def test_the_models_own_sampling_settings_are_not_used(chat, pictures):
    greedy = api.load(chat).caption(pictures)
    edit(
        chat / "generation_config.json", do_sample=True, temperature=5.0, num_beams=3, repetition_penalty=9.0
    )
    assert api.load(chat).caption(pictures) == greedy


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_the_caption_command(guidecap, chat, files, tmp_path):
    (tmp_path / "bad.jpg").write_text("no image")
    given = ("--json", "--skip-bad", "--beam", 2, "--n-best", 2, "--processor", "do_image_splitting=false")
    done = guidecap("caption", f"hf:{chat}", tmp_path / "bad.jpg", *files[:2], *given)
    rows = json.loads(done.out)
    assert [row["file"] for row in rows] == [str(file) for file in files[:2] for _ in range(2)]
    whole = api.load(chat, processor={"do_image_splitting": False}).candidates(files[:2], beam=2, n_best=2)
    assert [row["caption"] for row in rows] == [*whole[0], *whole[1]]
    assert whole != api.load(chat).candidates(files[:2], beam=2, n_best=2)
    assert rows[0]["training_data"] == "unknown" and "bad.jpg" in done.err and "are cut at 6" in done.err


def test_captions_are_found_again_by_content(evaluate, chat, saved, files, tmp_path):
    captions, new = evaluate(chat)
    assert new == 10 and captions == api.load(chat).caption(files)
    moved = shutil.copytree(chat, tmp_path / "moved")
    (moved / "README.md").write_text("A model card")
    images = shutil.copytree(files[0].parent, tmp_path / "images")
    assert evaluate(f"hf:{moved}", images=images, prompt=CHAT_PROMPT, seed=3, beam=1) == (captions, 0)

    Image.new("RGB", (64, 64), "red").save(images / files[0].name)
    assert evaluate(chat, images=images) == (
        [api.load(chat).caption(images / files[0].name), *captions[1:]],
        1,
    )
    for change in ({"prompt": "a photo"}, {"beam": 2}, {"processor": {"do_image_splitting": False}}):
        assert evaluate(chat, **change)[1] == 10
    (moved / "chat_template.jinja").write_text("<image>")
    assert evaluate(moved)[1] == 10
    shutil.copy(saved("chat", 1) / "model.safetensors", chat)
    other, new = evaluate(chat)
    assert new == 10 and other != captions


@pytest.mark.parametrize("search", [{}, {"sample": True, "temperature": 2}])
def test_a_killed_evaluation_loses_one_batch(evaluate, chat, captioned, search, tmp_path, monkeypatch):
    describe = ExternalCaptioner.describe

    def killed(*given):
        if len(captioned) == 8:
            raise KeyboardInterrupt
        return describe(*given)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ExternalCaptioner, "batch_size", lambda *_: 4)
        patch.setattr(ExternalCaptioner, "describe", killed)
        evaluate(chat, **search)
    resumed, new = evaluate(chat, **search)
    assert new == 2
    shutil.rmtree(tmp_path / "cache")
    assert evaluate(chat, **search) == (resumed, 10)
    assert (evaluate(chat, seed=1, **search)[0] != resumed) == bool(search)


def test_every_output_says_that_the_training_data_is_unknown(
    guidecap, chat, trained, captioned, scenes_data, tmp_path
):
    run, name = trained("fc"), f"chat {UNKNOWN}"
    alone = ("evaluate", chat, "--data", scenes_data, "--metrics", "cider")
    assert name in guidecap(*alone).out
    summary = json.loads(guidecap(*alone, "--json").out)
    assert (
        summary["signature"]["training_data"] == "unknown" and summary["signature"]["prompt"] == CHAT_PROMPT
    )
    assert "training data is unknown" in summary["notes"][-1] and "copied_share" not in summary["statistics"]

    systems = api.compare([chat, run], stage="cross_entropy", unseen_only=True)["systems"]
    assert [system["name"].endswith(name) for system in systems] == [True, False]
    assert systems[0]["scores"]["CIDEr"]["value"] == pytest.approx(summary["CIDEr"])
    for style in ((), ("--format", "markdown"), ("--format", "latex")):
        out = guidecap("compare", run, chat, *style).out
        assert name in out and f"{UNKNOWN} (" not in out  # The verdict puts the score in the same brackets.
    rows = list(csv.reader(guidecap("compare", run, chat, "--format", "csv").out.splitlines()))
    assert rows[2][0].endswith(name)

    for others in ((run, "--no-diagnosis"), ("--data", scenes_data)):
        assert guidecap("report", chat, *others, "--out", tmp_path / "report.html").code == 0
        page = (tmp_path / "report.html").read_text(encoding="utf-8")
        assert name in page and page.count("data:image/webp") == 10
    assert len(captioned) == 10


def test_it_is_never_a_seed(chat, saved, trained):
    systems = api.compare([f"a={trained('fc')}", f"a={chat}", f"a={saved('git')}"])["systems"]
    assert [system["name"] for system in systems] == ["a", f"a {UNKNOWN}", f"a {UNKNOWN} (3)"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate MODEL", "Give one with --data"),
        ("evaluate RUN MODEL", "cannot be part of an ensemble"),
        ("evaluate MODEL --data DATA --store DATA", "--store needs a model that guidecap trained"),
        ("evaluate MODEL --data DATA --unseen-only", "its training data is unknown"),
        ("evaluate MODEL --data DATA --images MODEL", "with --images"),
        ("evaluate MODEL --data DATA --prefix a", "Use --prompt"),
        ("evaluate MODEL --data DATA --beam 2 --groups 2", "--groups does not apply"),
        (
            "evaluate MODEL --data DATA --processor do_image_spliting=false",
            "Did you mean do_image_splitting?",
        ),
        ("evaluate MODEL --data DATA --processor size", "NAME=VALUE"),
        ("evaluate RUN --prompt a", "are for an external model"),
        ("compare RUN RUN --prompt a", "are for an external model"),
        ("compare MODEL --data DATA --stage cross_entropy", "--stage needs a model that guidecap trained"),
        ("caption RUN IMAGE --prompt a", "are for an external model"),
        ("caption MODEL IMAGE --plot a.png", "--plot needs a model that guidecap trained"),
        ("diagnose MODEL", "`guidecap diagnose` needs a model that guidecap trained"),
        ("export MODEL out", "`guidecap export` needs a model that guidecap trained"),
    ],
)
def test_what_cannot_apply_is_refused(guidecap, chat, trained, scenes_data, files, command, message):
    places = {"MODEL": chat, "RUN": trained("fc"), "DATA": scenes_data, "IMAGE": files[0]}
    done = guidecap(*(places.get(word, word) for word in command.split()))
    assert done.code == 1 and message in done.err


def test_in_python_it_only_captions_images(chat, files):
    model = api.load(chat)
    for ask in (
        model.explain,
        lambda image: model.log_probability(image, "a"),
        lambda image: model.plot(image, "a.png"),
    ):
        with pytest.raises(ExperimentError, match="only writes captions"):
            ask(files[0])


def test_an_unfit_model_is_refused(guidecap, chat, files, monkeypatch):
    weights = load_file(chat / "model.safetensors")
    save_file(
        {key: each for key, each in weights.items() if "connector" not in key}, chat / "model.safetensors"
    )
    assert "lacks some of its weights" in guidecap("caption", chat, files[0]).err
    transformers.GPT2Config().save_pretrained(chat)
    assert "Name an image-to-text model" in guidecap("caption", chat, files[0]).err
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "guidecap[transformers]" in guidecap("caption", chat, files[0]).err


OWN_CODE = """
from pathlib import Path
from transformers import Idefics3Config, Idefics3ForConditionalGeneration
Path({mark!r}).touch()

class Config(Idefics3Config):
    model_type = "own"

class Model(Idefics3ForConditionalGeneration):
    config_class = Config
"""


def test_its_code_runs_only_when_trusted(guidecap, chat, files, tmp_path, monkeypatch):
    usual, mark = guidecap("caption", chat, files[0]).out, tmp_path / "ran"
    (chat / "own.py").write_text(OWN_CODE.format(mark=str(mark)))
    classes = {"AutoConfig": "own.Config", "AutoModelForImageTextToText": "own.Model"}
    edit(chat / "config.json", model_type="own", auto_map=classes)
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("builtins.input", pytest.fail)
    assert "--trust-code" in guidecap("caption", chat, files[0]).err and not mark.exists()
    assert guidecap("caption", chat, files[0], "--trust-code").out == usual and mark.exists()


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_is_read_only_when_trusted_and_never_run(guidecap, chat, files, tmp_path):
    usual = guidecap("caption", chat, files[0]).out
    torch.save(load_file(chat / "model.safetensors"), chat / "pytorch_model.bin")
    (chat / "model.safetensors").unlink()
    assert "--trust-code" in guidecap("caption", chat, files[0]).err
    assert guidecap("caption", chat, files[0], "--trust-code").out == usual
    torch.save(Touches(tmp_path / "ran"), chat / "pytorch_model.bin")
    assert guidecap("caption", chat, files[0], "--trust-code").code == 1 and not (tmp_path / "ran").exists()


def test_a_chat_template_cannot_reach_python(guidecap, chat, files, tmp_path):
    template = f"{{{{ cycler.__init__.__globals__.os.mkdir({str(tmp_path / 'ran')!r}) }}}}"
    (chat / "chat_template.jinja").write_text(template)
    assert "unsafe" in guidecap("caption", chat, files[0]).err and not (tmp_path / "ran").exists()


@pytest.fixture
def hub(saved, trained, tmp_path, monkeypatch):
    """A stand-in for Hugging Face on the loopback address. Gives the paths that were asked for."""
    api.export(trained("fc"), tmp_path / "export", metrics="cider")
    first, second, third = (digit * 40 for digit in "123")
    commits = {("chat", "main"): first, ("chat", "v2"): second, ("ours", "main"): third}
    folders, asked = {first: saved("chat"), second: saved("chat", 1), third: tmp_path / "export"}, []

    def answer(path):
        asked.append(path)
        _, name, *rest = path.partition("?")[0].removeprefix("/api/models").strip("/").split("/")
        kind, revision, *file = rest or ("revision", "main")
        commit = commits.get((name, revision), revision)
        if not (folder := folders.get(commit)):
            return None, commit
        if kind == "resolve":
            return (folder / file[0]).read_bytes() if (folder / file[0]).is_file() else None, commit
        listed = [
            {"type": "file", "path": each.name, "size": each.stat().st_size, "oid": "0"}
            for each in folder.iterdir()
        ]
        siblings = [{"rfilename": each["path"]} for each in listed]
        info = {"id": f"team/{name}", "sha": commit, "siblings": siblings}
        return json.dumps(listed if kind == "tree" else info).encode(), commit

    with local_hub(answer, tmp_path / "hub", monkeypatch):
        yield asked


def test_the_hub_has_external_models_and_exports(
    hub, guidecap, evaluate, saved, trained, scenes_data, monkeypatch
):
    captions, _ = evaluate(saved("chat"))
    assert evaluate("hf:team/chat") == (captions, 0)
    assert evaluate("hf:team/chat@v2") == (evaluate(saved("chat", 1))[0], 10)
    systems = api.compare([trained("fc"), "hf:team/ours", "hf:team/chat"], data=scenes_data)["systems"]
    assert [system["name"] for system in systems] == ["fc", "hf:team/ours", f"hf:team/chat {UNKNOWN}"]
    assert "hf:team/none cannot be fetched" in guidecap("compare", "hf:team/none").err

    hub.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert evaluate("hf:team/chat") == (captions, 0) and not hub
