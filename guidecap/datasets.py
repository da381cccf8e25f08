"""`prepare`, for Python."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from datamodules.errors import DataError
from datamodules.io.paths import user_path
from guidecap.arguments import Paths, check_keywords, checked, one_or_several, path_list


@checked
def prepare(
    data: str | Path,
    *,
    captions: Paths = (),
    images: Paths | None = None,
    features: Paths | None = None,
    keep: str | Iterable[str] = (),
    store_images: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Makes a dataset from captions and either images or features. The same call resumes an interrupted one.

    Args:
        data: The dataset folder to make. It must be new or empty, or have been begun with these arguments.
        captions: One or several caption files, or folders of them, in any format that the command reads.
        images: One or several folders of images, Parquet files or WebDataset shards. Their features are
            extracted, unless `features` is given.
        features: One or several prepared datasets whose features to reuse, or bottom-up TSV files, HDF5
            files, LMDBs or folders of arrays to import.
        keep: The extra fields to store, each as "NAME" for a column of the captions or "NAME=FOLDER" for a
            folder of arrays. "NAME:image" or "NAME:caption" says what the field belongs to.
        store_images: Also store the images, which a model with an `encoder` reads. To add them to a finished
            dataset, give only `data` and this, and `images` if the images have moved.
        **options: Any other option of `guidecap prepare`, with underscores for its hyphens.
            For reading captions: `image_field`, `caption_field`, `caption_separator` and `encoding`.
            For the extractor: `backbone`, `layer`, `grid`, `image_size`, `regions`, `weights`, `bf16` and
            `activation`. For the splits: `train_list`, `val_list`, `test_list`, `random_split`, `seed` and
            `limit`. `skip_bad=True` goes on without broken images and rows, and `shard="3/8"` does one part.

    Returns:
        What `guidecap info DATA --json` prints, or {} while other shards remain.

    Raises:
        DataError: If an input cannot be used, or `data` was made from other inputs. Finished work is kept.
    """
    from datamodules.dataset import Dataset
    from datamodules.preparation import pipeline
    from datamodules.preparation.adding_pictures import add_pictures
    from datamodules.preparation.summary import summarise

    check_keywords(pipeline.prepare, options)
    folder, caption_files, image_folders = user_path(data), path_list(captions), path_list(images or ())
    if caption_files:
        if not pipeline.prepare(
            folder,
            captions=caption_files,
            images=image_folders,
            features=path_list(features or ()),
            keep=[str(name) for name in one_or_several(keep)],
            store_images=store_images,
            **options,
        ):
            return {}
    elif store_images and not (features or keep or any(options.values())):
        add_pictures(folder, image_folders)
    else:
        raise DataError(
            "Give --captions FILE. It can be left out only to add the images to a finished dataset, with "
            "--store-images and no other option but --images."
        )
    return summarise(Dataset(folder)) | {"verified": False}
