"""What a stored model remembers of the pictures that it and its sources were trained on."""

from pathlib import Path

from datamodules.trained_pictures import TrainedPictures
from guidecap.runs.checkpoint_files import read_checkpoint
from guidecap.runs.folder import RunFolder
from lightning_modules.checkpointing import Header


def pictures_behind(path: Path, header: Header, *datasets: Path) -> TrainedPictures:
    """An older model has no digests, so its dataset is sought in `datasets` and where its run says."""
    run = RunFolder.around(path) if header.trained_on is None else None
    pictures = TrainedPictures.recalled(header.origin, *datasets, *([Path(run.record().data)] if run else []))
    if run and run.init.exists():
        pictures |= TrainedPictures.recalled(read_checkpoint(run.init)[0].origin, *datasets)
    return pictures
