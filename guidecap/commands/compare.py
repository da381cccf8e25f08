"""`guidecap compare`: whether a difference in scores is more than noise."""

import json
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from guidecap.commands.options.caption_files import (
    CaptionField,
    CaptionSeparator,
    Encoding,
    ImageField,
    PredictionField,
    PredictionImageField,
)
from guidecap.commands.options.comparison import Beam, By, Data, References, Split, Stage
from guidecap.commands.options.external import Processor, Prompt, processor_options
from guidecap.commands.options.metrics import Images, Metrics
from guidecap.commands.options.search import TrustCode
from guidecap.commands.options.unseen import UnseenOnly
from guidecap.errors import ExperimentError
from guidecap.evaluation.external.source import ExternalOptions

if TYPE_CHECKING:
    from guidecap.evaluation.comparison import Comparison


class Format(StrEnum):
    markdown = "markdown"
    latex = "latex"
    csv = "csv"


def compare(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN|PREDICTIONS...",
            help="Run folders, exports, external models (hf:OWNER/NAME) or COCO results files. RUN:STAGE "
            "picks a stage of a run. Runs that differ only in their seed are grouped as one system. To name "
            "and group them yourself, write NAME=PATH.",
        ),
    ],
    references: References = None,
    split: Split = None,
    stage: Stage = None,
    data: Data = None,
    beam: Beam = None,
    metrics: Metrics = "bleu,rouge,cider",
    images: Images = None,
    by: By = None,
    unseen_only: UnseenOnly = False,
    trust_code: TrustCode = False,
    prompt: Prompt = None,
    processor: Processor = None,
    image_field: ImageField = None,
    caption_field: CaptionField = None,
    caption_separator: CaptionSeparator = None,
    prediction_image_field: PredictionImageField = None,
    prediction_field: PredictionField = None,
    encoding: Encoding = None,
    style: Annotated[
        Format | None,
        typer.Option("--format", help="Print the tables in this format, for a paper or a spreadsheet."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the result as JSON, on pycocoevalcap's scale and not ×100.")
    ] = False,
) -> None:
    """Score several systems on the same images, and test whether their differences are significant."""
    if style and as_json:
        raise ExperimentError("--format and --json cannot be used together. Give one of them.")

    from guidecap.evaluation import comparison, verdict
    from guidecap.evaluation.results_file import ResultsLayout

    found = comparison.compare(
        paths,
        references=references or (),
        split=split,
        stage=stage,
        data=data,
        search={"beam": beam} if beam else None,
        metrics=metrics,
        by=by,
        unseen_only=unseen_only,
        images_folder=images,
        trust_code=trust_code,
        options=ExternalOptions(prompt, processor_options(processor)),
        reading=ResultsLayout(
            image_field, caption_field, prediction_image_field, prediction_field, encoding, caption_separator
        ),
    )
    if as_json:
        print(json.dumps(found.to_json(), indent=2))
    elif style:
        print(verdict.formatted(found, style), end="")
    else:
        print_comparison(found)


def print_comparison(comparison: "Comparison") -> None:
    from caption_metrics.tables import (
        print_estimates,
        print_signatures,
        print_skipped,
        print_table,
        print_text,
    )
    from guidecap.evaluation.verdict import meaning, pairs_table, verdict

    systems = comparison.systems
    print_text(verdict(comparison) + "\n")
    if len(systems) > 2:
        pairs = pairs_table(comparison)
        print_table(pairs.headings, [[*map(str, row)] for row in pairs.rows], text_columns=pairs.text_columns)
        print_text(f"{pairs.title}. {pairs.note}\n")
    for key in comparison.labels:
        print_estimates(
            comparison.heading(key),
            [(s.name, len(s.runs), s.scores[key], s.differences.get(key)) for s in systems],
        )
    if len(systems) > 1:
        print_text(f"These differences are from {systems[0].name}; * marks an uncorrected p under 0.05.")
    print_text(" ".join(meaning(comparison)) + "\n")

    with_settings = [(system.name, system.settings) for system in systems if system.settings is not None]
    for name, settings in with_settings[1:]:
        if rows := _changes(with_settings[0][1], settings):
            print_table(["Setting", with_settings[0][0], name], rows, text_columns=3)
    print_signatures({system.name: system.signature for system in systems})
    print_skipped(comparison.skipped.items())


def _changes(first: dict[str, Any], other: dict[str, Any]) -> list[list[str]]:
    """A section that only one of them has, such as a whole stage, takes one row, after the others."""
    rows = {}
    for key in first | other:
        if key in first and key in other:
            if first[key] != other[key]:
                rows[key] = [str(first[key]), str(other[key])]
            continue
        section = key.partition(".")[0]
        has, lacks = (first, other) if key in first else (other, first)
        own = [name for name in has if name.startswith(f"{section}.") and name not in lacks]
        label, value = (f"{section}.*", f"{len(own)} settings") if len(own) > 3 else (key, str(has[key]))
        rows[label] = [value, "-"] if key in first else ["-", value]
    return [[key, *values] for key, values in sorted(rows.items(), key=lambda row: "-" in row[1])]
