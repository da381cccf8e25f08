"""An export's README: what the model is, how far and on what it was trained, and its scores."""

import re
from pathlib import Path

import yaml

from caption_metrics.scoring import Scores
from caption_metrics.tables import Table
from guidecap.config.methods import teacher_in_use
from guidecap.evaluation.loading import TrainedModel
from guidecap.runs.folder import RunFolder
from guidecap.runs.model_sources import HUB
from lightning_modules.blocks.pretrained import pretrained_parts, public_name
from lightning_modules.options import name_and_arguments

CARD = """\
---
{metadata}---

# {method}

An image captioner, trained with guidecap. It has {parameters:,} parameters and a vocabulary of
{words:,} words, and reads {features}.

```python
import guidecap

model = guidecap.load("hf:OWNER/NAME"{trust})  # or this folder
print(model.caption({argument}))
```
{own_code}
## Training

{training}

## Scores

{scores}
"""


def model_card(model: TrainedModel, scores: Scores | None, scored_on: Path) -> str:
    header, method = model.header, model.config.method
    metadata = {"library_name": "guidecap", "pipeline_tag": "image-to-text", "tags": ["image-captioning"]}
    imported = f"imported features of width {header.shape['region_width']}"
    named = [
        method,
        model.config.datamodule or "",
        *(name_and_arguments(each)[0] for each in model.config.guides),
    ]
    code = " and ".join(_code(name) for name in named if ":" in name)
    fields = ", ".join(f"{name!r}: ..." for name in header.origin.image_fields)
    return CARD.format(
        trust=", trust_code=True" if code else "",
        own_code=f"\nIt imports {code}, which you must get from its author.\n" if code else "",
        metadata=yaml.safe_dump(metadata),
        method=_code(method) if ":" in method else method,
        parameters=sum(each.numel() for each in model.module.parameters()),
        words=len(header.words),
        features=f"the features of {_code(header.extractor['backbone'])}" if header.extractor else imported,
        argument=('"photo.jpg"' if header.extractor else "regions") + (fields and f", fields={{{fields}}}"),
        training="\n".join(f"- {line}" for line in _training(model)),
        scores=_scores(scores, scored_on) if scores else "It has not been scored.",
    )


def _training(model: TrainedModel) -> list[str]:
    config, stage, run = model.config, model.trained_until, RunFolder.around(model.path)
    data = f"the dataset {_code(Path(config.data).name)} (fingerprint {_code(model.header.fingerprint[:12])})"
    if stage:
        lines = [f"It was trained on {data}, up to and including the {_code(stage)} stage."]
    else:
        lines = [f"It has the weights that it started from, as training on {data} has not improved on them."]
    if stage and stage != model.header.stage:
        lines.append("The run's later stages did not improve its validation score.")
    if guides := model.module.guides:
        lines.append(f"It is guided by {', '.join(map(_code, guides.by_name))}.")
    if guides.stores:
        lines.append(
            "**Its weights file holds the training captions as text**, and a feature vector of each training "
            "image. Share it only if the dataset's terms allow that."
        )
    if config.init:
        source = _code(source_name(config.init))
        lines.append(f"It started from the model {source}, which has training data of its own.")
    if teacher := teacher_in_use(config):
        lines.append(f"Its teacher was {_code(source_name(teacher))}, which has training data of its own.")
    if trained := model.module.trained_encoder_weights:
        count = sum(each.numel() for name, each in model.module.named_parameters() if name in trained)
        lines.append(f"Training also changed {count:,} parameters of its image encoder.")
    for path, source, _ in pretrained_parts(model.module):
        lines.append(f"Its {_code(path)} comes from {_code(public_name(source))}, which is loaded with it.")
    if run and (left := [name for name in run.record().stages if not run.finished(name)]):
        state = (
            "was still in its " + _code(left[0]) + " stage"
            if left[0] == stage
            else "had stages left to train"
        )
        lines.append(f"The run was unfinished: it {state}.")
    return lines


def source_name(source: str) -> str:
    """Of another model, without the folders that it lies in."""
    return source if source.startswith(HUB) else Path(source).name


def _scores(scores: Scores, data: Path) -> str:
    row = [f"{100 * value:.1f}" for value in scores.values.values()]
    table = Table([scores.label(key) for key in scores.values], [row], text_columns=0)
    signature = " ".join(f"{key}={value}" for key, value in scores.signature.items() if value is not None)
    notes = {
        "seen_left_out": "Test images that were used in training are left out: {:,}.",
        "training_copies": "Test images that have a copy in the training split are included: {:,}.",
    }
    lines = [
        f"Scores are ×100, on the test split of {_code(data.absolute().name)}.",
        *(note.format(scores.signature[key]) for key, note in notes.items() if key in scores.signature),
        *map(_code, scores.notes),  # They quote captions.
        f"Signature: {_code(signature)}",
    ]
    return f"{table.markdown()}\n" + "\n".join(lines)


def _code(text: str) -> str:
    """A code span that nothing in the text can end."""
    text = " ".join(text.split())
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"
