"""A study that release 0.1.0 began goes on as it began, so that its seeds are never of two kinds."""

from pathlib import Path

from guidecap.config.shaping import matching
from guidecap.errors import ExperimentError
from guidecap.runs.earlier_defaults import begun_earlier, is_earlier
from guidecap.runs.folder import RunFolder
from guidecap.studies.records import ResultRecord
from guidecap.studies.study import Study

# The release had no such keys, so they stay out of the names of its shared stages.
UNNAMED = (("captions.tokenizer", "letters"), ("ltg.start", "random"))


def was_begun_earlier(study: Study) -> bool:
    files = (entry.record_file for row in study.entries for entry in row)
    records = (ResultRecord.read(path) for path in files if path and path.exists())
    runs = (RunFolder(job.out) for job in (*study.shared, *study.runs))
    return any(map(begun_earlier, runs)) or any(map(_is_of_earlier_run, records))


def _is_of_earlier_run(record: ResultRecord) -> bool:
    """A new run's `code` also has that of a source that it names."""
    borrows = any(matching(record.settings, ["*.source"]).values())
    return record.format_version < 3 or (not borrows and any(map(is_earlier, record.code)))


def may_be_earlier(study: Study) -> bool:
    """With the release's defaults, its shared stages have other names."""
    return was_begun_earlier(study) or any(
        begun_earlier(RunFolder(each)) for each in study.out.glob("shared/*")
    )


def shares_across_seeds(study: Study) -> bool:
    """The release gave every seed the early stages of seed 0."""
    found: dict[bool, Path] = {}
    for entry in (entry for row in study.entries for entry in row):
        later = {job.out: job.needs.name for job in entry.jobs if job.needs and job.config.seed}
        if later and entry.record_file and entry.record_file.exists():
            settings = ResultRecord.read(entry.record_file).settings
            found |= {settings["across_seeds"]: entry.record_file} if settings.get("share") else {}
        for run in filter(RunFolder.holds_run, later):
            sources = matching(RunFolder(run).settings(), ["*.source"]).values()
            names = {Path(path).name for path in sources if path}
            kinds = {later[run]: False, later[run].rpartition("-seed-")[0]: True}
            found |= {kinds[name]: run for name in names & kinds.keys()}
    if len(found) > 1:
        raise ExperimentError(
            f"{found[True]} shares its early stages with other seeds and {found[False]} does not, so they "
            "cannot be in one table. Choose another out= or records=."
        )
    return True in found
