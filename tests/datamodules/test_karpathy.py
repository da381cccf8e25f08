import multiprocessing
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch

from datamodules.errors import DataError
from datamodules.karpathy import KarpathyDataModule
from datamodules.loading.staging import stage_dataset
from datamodules.preparation.pipeline import prepare

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

IMAGES = {  # Image n has n + 1 regions, which all hold n.
    0: ("train", ["A dog runs.", "A cat", "A dog and a cat and a dog"]),
    1: ("train", ["A rare dog"]),
    2: ("restval", ["A cat runs"]),
    3: ("val", ["A zebra runs", "A yak"]),
    4: ("val", ["A dog"]),
    5: ("test", ["A zebra"]),
    6: ("test", [""]),
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("karpathy")
    (folder / "arrays").mkdir()
    rows = ["image_id,split,caption"]
    for image, (split, captions) in IMAGES.items():
        np.save(folder / f"arrays/{image}.npy", np.full((image + 1, 8), image))
        rows += [f"{image},{split},{caption}" for caption in captions]
    (folder / "captions.csv").write_text("\n".join(rows))
    prepare(folder / "data", captions=[folder / "captions.csv"], features=[folder / "arrays"])
    return folder / "data"


def module(path, **options):
    return KarpathyDataModule(path, **{"min_count": 2, "max_length": 5} | options)


def read(data, loader):
    """Each image's captions as a model is taught them, by the number in its features."""
    tokens, found = ["<end>", "<unk>", *data.vocabulary.words], {}
    for batch in loader:
        targets = batch.captions.unpack(batch.captions.targets)
        for pooled, rows, lengths in zip(batch.images.pooled, targets, batch.captions.lengths, strict=True):
            captions = (row[:length] for row, length in zip(rows, lengths, strict=True) if length)
            found[int(pooled[0])] = [" ".join(tokens[token] for token in caption) for caption in captions]
    return found


def test_each_image_comes_with_all_its_own_captions(path):
    data = module(path)
    assert read(data, data.train_dataloader()) == {
        0: ["a dog runs <end>", "a cat <end>", "a dog and a cat"],  # One that is cut off does not end.
        1: ["a <unk> dog <end>"],
        2: ["a cat runs <end>"],
    }
    assert read(data, data.val_dataloader()) == {
        3: ["a <unk> runs <end>", "a <unk> <end>"],
        4: ["a dog <end>"],
    }
    assert list(read(data, data.test_dataloader())) == [5]


def test_padding_is_zero_and_masked(path):
    (batch,) = module(path).val_dataloader()
    assert batch.images.mask.tolist() == [[True] * 4 + [False], [True] * 5]
    assert batch.images.regions[..., 0].tolist() == [[3, 3, 3, 3, 0], [4] * 5]
    assert (batch.image_count, batch.caption_count) == (2, 3)


def test_unknown_words_stay_distinct_in_references(path):
    data = module(path)
    words = data.references("val").words
    assert "zebra" not in data.vocabulary
    assert len(set(words[words >= len(data.vocabulary)])) == 2


def test_restval_can_be_left_out_without_changing_the_vocabulary(path):
    data = module(path, restval=False)
    assert sorted(read(data, data.train_dataloader())) == [0, 1]
    assert data.vocabulary.words == module(path).vocabulary.words


def test_loading_leaves_the_global_generator_alone(path):
    state = torch.get_rng_state()
    list(module(path).train_dataloader())
    assert torch.equal(state, torch.get_rng_state())


def test_an_empty_vocabulary_is_explained(path):
    with pytest.raises(DataError, match=r"Lower captions\.min_count"):
        module(path, min_count=100)


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_workers_give_the_same_batches_and_outlive_signals_to_the_job(path, method):
    plain, data = module(path, batch_size=1), module(path, batch_size=1, workers=1)
    expected = list(read(plain, plain.train_dataloader()).items())  # Also opens the LMDB in the parent.
    loader, others = data.train_dataloader(), set(multiprocessing.active_children())
    loader.multiprocessing_context = method
    assert list(read(data, loader).items()) == expected
    (worker,) = set(multiprocessing.active_children()) - others
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        os.kill(worker.pid, number)
    assert list(read(data, loader).items()) == expected


@pytest.mark.slow
def test_a_script_that_still_holds_its_workers_can_exit(path):
    script = (
        "import sys; from datamodules.karpathy import KarpathyDataModule\n"
        "loader = KarpathyDataModule(sys.argv[1], min_count=1, workers=1).train_dataloader()\n"
        "print(len(list(loader)))"
    )
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (0, "1\n")
    assert "Traceback" not in done.stderr


def test_a_staged_read_only_copy_serves_alone_and_is_never_written(path, tmp_path):
    original = shutil.copytree(path, tmp_path / "original")
    copy = stage_dataset(original, tmp_path / "local")
    shutil.rmtree(original)
    # The modes do not bind root, so the times are checked as well.
    times = {part: part.stat().st_mtime_ns for part in (copy, *copy.rglob("*"))}
    for part in times:
        part.chmod(0o555)
    staged, plain = module(copy, workers=1), module(path)
    assert read(staged, staged.train_dataloader()) == read(plain, plain.train_dataloader())
    assert {part: part.stat().st_mtime_ns for part in (copy, *copy.rglob("*"))} == times


def test_it_loads_from_a_checkpoint_as_it_was_for_that_stage(trained, scenes_data, tmp_path):
    run = trained(
        "fc", "self_critical.batch_size=7", "captions.min_count=2", f"loader.local_folder={tmp_path}"
    )
    data = KarpathyDataModule.load_from_checkpoint(run / "self_critical/best.ckpt")
    assert (data.dataset.path, data.batch_size, data.min_count) == (scenes_data, 7, 2)
    assert data.vocabulary.words == torch.load(run / "self_critical/best.ckpt")["guidecap"]["words"]
    assert (
        KarpathyDataModule.load_from_checkpoint(run / "self_critical/last.ckpt", batch_size=3).batch_size == 3
    )
