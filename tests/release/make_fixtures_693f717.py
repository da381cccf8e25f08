"""Makes `693f717.tar.xz` with the code of that commit, and never with today's:

git worktree add /tmp/guidecap-693f717 693f717
PYTHONPATH=/tmp/guidecap-693f717 python tests/release/make_fixtures_693f717.py

Its runs have the defaults of `size=paper`, and its captions have digits, as both are treated differently now.
"""

import json
import os
import re
import shutil
import tarfile
from pathlib import Path
from unittest.mock import patch

from make_fixtures import (
    FOLDER,
    HERE,
    METRICS,
    NARROW,
    RELEASE,
    anonymous,
    guidecap,
    keep_output,
    train_until,
)

from guidecap.scenes import draw_scenes

SETTINGS = ["data=data", "wandb.mode=disabled", "trainer.accelerator=cpu", *NARROW, "review.steps=2"]
SETTINGS += ["attributes.batch_size=48", "cross_entropy.epochs=6", "cross_entropy.batch_size=4"]
SETTINGS += ["cross_entropy.learning_rate=0.1", "cross_entropy.patience=null"]
TRAIN = ["train", "ltg-review-net", *SETTINGS]
STOPPED_AT_STEP = 10 + 4 * 12 + 5  # The attributes' ten, then the fifth of cross-entropy's fifth epoch.
STUDY = "title: Pinned\npresets: [ltg-soft-attention]\nseeds: [0, 1]\ncolumns: [Bleu_4, CIDEr]\n"


def make_stored():
    captions = draw_scenes(Path(), train=48, val=8, test=8)
    captions.write_text(captions.read_text().replace("One ", "Here's 1 "))
    guidecap(
        "prepare", "data", "--captions=captions.json", "--images=images", "--backbone=pixels", "--grid=2"
    )
    guidecap(*TRAIN, "out=runs/whole")
    train_until(STOPPED_AT_STEP, *TRAIN[1:], "out=runs/stopped")
    guidecap("export", "runs/whole", "exported")
    Path("study.yaml").write_text(STUDY)
    study = ["study", "study.yaml", *SETTINGS, "out=study", "records=records"]
    guidecap(*study)
    for run in [path for path in Path("study").iterdir() if path.is_dir()]:
        shutil.rmtree(run)  # The records have to stand in for it.
    for spare in Path("runs").rglob("previous.ckpt"):
        spare.unlink()
    printed = {
        "evaluate": ["evaluate", "runs/whole", *METRICS],
        "evaluate-export": ["evaluate", "exported", "--data", "data", *METRICS],
        "caption-export": ["caption", "exported", "images/test-0060.png", "--n-best", "3"],
    }
    for name, arguments in printed.items():
        keep_output(name, *arguments)
    Path("commands.json").write_text(
        json.dumps({"train": TRAIN, "study": study, "printed": printed}, indent=1)
    )


def copy_examples():
    Path("examples").mkdir()
    for page in ("adding-a-method", "python"):
        text = (RELEASE / f"docs/{page}.md").read_text()
        for code in re.findall(r"^```(?:python|yaml)\n(.*?)^```", text, re.M | re.S):
            named = re.match(r"# (\w+\.(py|yaml))\n", code)
            Path("examples", named[1] if named else f"{page}.py").write_text(code)


if __name__ == "__main__":
    assert not (RELEASE / "datamodules/tokenizers.py").exists(), f"{RELEASE} is not commit 693f717"
    FOLDER.mkdir()
    os.chdir(FOLDER)
    with patch("platform.node", lambda: "release"), patch("socket.gethostname", lambda: "release"):
        make_stored()
    copy_examples()
    with tarfile.open(HERE / "693f717.tar.xz", "w:xz") as archive:
        archive.add(".", filter=anonymous)
    shutil.rmtree(FOLDER)
