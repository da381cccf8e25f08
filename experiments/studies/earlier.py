"""A study that release 0.1.0 began goes on as it began, so that its seeds are never of two kinds."""

from pathlib import Path

from experiments.config.keys import Flat, flat_config
from experiments.config.schema import Config
from experiments.config.shaping import matching
from experiments.errors import ExperimentError
from experiments.runs import earlier_defaults as release
from experiments.runs.folder import RECORD, RunFolder
from experiments.studies.records import ResultRecord
from experiments.studies.study import Study


def earlier_defaults(study: Study, system: str, config: Config) -> Flat:
    """Those that the release's runs or records in the folders called `system` have, and `config` lacks."""
    runs = (RunFolder(path.parent).record() for path in (study.out / "runs" / system).glob(f"*/{RECORD}"))
    found = [run.trained_with for run in runs if run.launches and release.is_earlier(run.launches[0]["code"])]
    if study.records and not found:
        records = map(ResultRecord.read, sorted((study.records / system).glob("*-seed-*.json")))
        found = [each.settings for each in records if each.code and release.is_earlier(each.code[0])]
    now = flat_config(config) if found else {}
    return {
        key: value
        for key, value in release.earlier_defaults(config).items()
        if found and found[0].get(key) == value != now[key]
    }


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
            "cannot be in one table. Give another out= or records=."
        )
    return True in found
