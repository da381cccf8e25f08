"""Who trained each of a run's stages, which tells whether two seeds were trained apart."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from guidecap.runs.folder import RunFolder

SOURCES = ("init", "hsg.teacher")  # the keys that name a trained model
Mark = tuple[str, str]  # A stage or a source, and one way to know it: a run's id, its seed, or a digest.


@dataclass(frozen=True)
class Lineage:
    trained: set[Mark] = field(default_factory=set)
    taken: set[Mark] = field(default_factory=set)

    def shared_with(self, other: "Lineage") -> set[str]:
        common = (self.taken | self.trained) & (other.taken | other.trained)
        return {stage for stage, _ in common}


def lineage(folder: RunFolder) -> Lineage:
    """Two teachers with one seed count as one, since they had the same luck."""
    found, record = Lineage(), folder.record()
    found.taken.update((key, record.digests[key]) for key in SOURCES if key in record.digests)
    for stage in record.stages:
        marks = found.taken if _source_id(folder, stage) else found.trained
        for run in chain(folder, stage):
            own, source = run.record(), _source_id(run, stage)
            known = (
                [source, own.digests.get(f"{stage}.source")] if source else [f"seed {own.settings['seed']}"]
            )
            marks.update((stage, mark) for mark in (own.id, *known) if mark)
    return found


def chain(folder: RunFolder, stage: str) -> Iterator[RunFolder]:
    """The run, the one that it took the stage from, and so on, as far as they are still there."""
    seen = set()  # A deleted source may since have been made again from its borrower.
    while folder.path not in seen and (summary := folder.summary(stage)):
        yield folder
        seen.add(folder.path)
        if not (summary.source and RunFolder.holds_run(summary.source)):
            return
        if (source := RunFolder(summary.source)).record().id != _source_id(folder, stage):
            return
        folder = source


def _source_id(folder: RunFolder, stage: str) -> str | None:
    """A stage with no source of its own comes along with the next that has one."""
    record = folder.record()
    later = (f"{each}.source" for each in record.stages[record.stages.index(stage) :])
    return next((record.source_ids[key] for key in later if key in record.source_ids), None)
