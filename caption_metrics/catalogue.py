"""The metrics by name: `cider`, `chair=coco`, or a user's `module:Class`."""

import inspect
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches

from caption_metrics.chair import Chair
from caption_metrics.clipscore import ClipScore
from caption_metrics.diversity import Diversity
from caption_metrics.errors import ScoringError
from caption_metrics.importing import import_named
from caption_metrics.meteor import Meteor
from caption_metrics.metric import Metric
from caption_metrics.overlap import Bleu, Cider, Rouge
from caption_metrics.spice import Spice

BUILT_IN: dict[str, type[Metric]] = {
    kind.__name__.lower(): kind for kind in (Bleu, Meteor, Rouge, Cider, Spice, ClipScore, Chair, Diversity)
}
_CHOICES = f"Choose from {','.join(BUILT_IN)}, or name your own as module:Class."
_TAKEN_KEYS = ("statistics", "signature", "skipped", "notes", "path", "seed")  # Beside scores in JSON.

Metrics = str | Sequence[str | Metric]


def parse_metrics(text: str) -> tuple[str, ...]:
    """Reads and checks a list such as "bleu,cider"."""
    names = _names(text)
    load_metrics(names)
    return names


def load_metrics(metrics: Metrics) -> list[Metric]:
    """Ours in the order of a table's columns, then the user's. None of them has loaded a model yet."""
    if isinstance(metrics, str) or not isinstance(metrics, Iterable):
        metrics = [metrics]
    given = [metric for metric in metrics if not isinstance(metric, str)]
    if strange := [metric for metric in given if not isinstance(metric, Metric)]:
        raise ScoringError(f"{strange[0]!r} is neither a metric's name nor an instance of Metric.")
    names = _names(",".join(metric for metric in metrics if isinstance(metric, str)))
    loaded = sorted([*map(_load, names), *given], key=lambda metric: _place(metric.name))
    if not loaded:
        raise ScoringError(f"The list of metrics is empty. {_CHOICES}")
    for metric in loaded:
        if not (isinstance(getattr(metric, "labels", None), Mapping) and metric.labels):
            raise ScoringError(f'The metric {metric.name} needs `labels`, such as {{"Key": "Heading"}}.')
    keys = Counter([*_TAKEN_KEYS, *(key for metric in loaded for key in metric.labels)])
    if repeated := [key for key, count in keys.items() if count > 1]:
        raise ScoringError(
            f"Two scores have the key {repeated[0]}. Leave out one of the metrics, or rename the key in its "
            "`labels`."
        )
    return loaded


def _names(text: str) -> tuple[str, ...]:
    names = []
    for part in text.split(","):
        for word in [part.strip()] if "=" in part else part.split():  # A path may have spaces.
            name, equals, argument = word.partition("=")
            names.append((name if ":" in name else name.lower()) + equals + argument)
    return tuple(sorted(dict.fromkeys(names), key=lambda name: _place(name.partition("=")[0])))


def _place(name: str) -> int:
    return list(BUILT_IN).index(name) if name in BUILT_IN else len(BUILT_IN)


def _load(text: str) -> Metric:
    name, *arguments = text.split("=", 1)
    kind = _imported(name) if ":" in name else BUILT_IN.get(name)
    if kind is None:
        hint = "".join(f" Did you mean {near}?" for near in get_close_matches(name, BUILT_IN, n=1))
        raise ScoringError(f"There is no metric {name!r}.{hint} {_CHOICES}")
    try:
        inspect.signature(kind).bind(*arguments)
    except TypeError as error:
        raise ScoringError(f"The metric {text} has the wrong arguments: {error}.") from error
    return kind(*arguments)


def _imported(name: str) -> type[Metric]:
    kind = import_named(name, "metrics", ScoringError)
    if not (isinstance(kind, type) and issubclass(kind, Metric)):
        raise ScoringError(f"{name} is not a subclass of caption_metrics.metric.Metric.")
    return kind
