"""What a job asks of the cluster, and the profiles in which that is saved."""

import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_type_hints

import yaml

from datamodules.io.atomic import write_text
from datamodules.io.paths import user_path
from guidecap.config.values import read_yaml, typed
from guidecap.errors import ExperimentError

FORMAT_VERSION = 1
DEFAULT_PROFILE = "default"
LEAST = {"nodes": 1, "gpus": 0, "tasks": 1, "cpus": 1, "warning": 1, "max_requeues": 0, "max_running": 1}
LISTS = ("directives", "setup")
# Directives that would undo what the script relies on, each with the option to use instead.
OWN_DIRECTIVES = {
    ("-N", "--nodes"): "--nodes",
    ("-n", "--ntasks", "--ntasks-per-node", "--ntasks-per-gpu"): "--gpus or --tasks",
    ("-G", "--gpus", "--gpus-per-node", "--gpus-per-task"): "--gpus",
    ("-c", "--cpus-per-task", "--cpus-per-gpu"): "--cpus",
    ("-t", "--time"): "--time",
    ("-d", "--dependency"): "--after",
    ("-a", "--array"): "--shards, --max-running or a study",
    ("--signal",): "--warning",
}


@dataclass(frozen=True)
class Resources:
    nodes: int = 1
    gpus: int = 1  # on each node
    gpu_type: str | None = None
    tasks: int | None = None  # on each node, when there are no GPUs
    cpus: int = 6  # for each task: four loader workers, the trainer and W&B
    memory: str | None = None
    time: str | None = None
    partition: str | None = None
    account: str | None = None
    image: str | None = None
    warning: int | None = None
    max_requeues: int = 100
    max_running: int | None = None
    directives: list[str] = field(default_factory=list)
    setup: list[str] = field(default_factory=list)
    cpu_partition: str | None = None  # for the jobs that need no GPU

    def __post_init__(self) -> None:
        for name, least in LEAST.items():
            if (value := getattr(self, name)) is not None and value < least:
                raise ExperimentError(f"{_flag(name)} must be at least {least}, not {value}.")
        for name in ("gpu_type", "partition", "cpu_partition", "account"):
            if (value := getattr(self, name)) and not re.fullmatch(r"[\w.,@+:-]+", value):
                raise ExperimentError(
                    f"{_flag(name)} {value!r} is not a valid SLURM name. Use only letters, digits and _.,@+:-"
                )
        if self.memory and not re.fullmatch(r"\d+([KMGT]B?)?", self.memory, re.IGNORECASE):
            raise ExperimentError(
                f"--memory {self.memory!r} should be a whole number and a unit, such as 64G."
            )
        if self.gpus and self.tasks not in (None, self.gpus):
            raise ExperimentError("Each GPU gets one task. Leave --tasks out, or use it with --gpus 0.")
        if self.time and _seconds(self.time) <= self.warning_seconds:
            raise ExperimentError(
                f"--warning {self.warning_seconds} (seconds) must be shorter than --time {self.time}."
            )
        for directive in self.directives:
            _check_directive(directive)

    @property
    def tasks_per_node(self) -> int:
        return self.gpus or self.tasks or 1

    @property
    def memory_bytes(self) -> int:
        """0 if it is not known: to SLURM, `--mem 0` means all of a node's. A bare number is in M."""
        amount = (self.memory or "0").upper().removesuffix("B")
        return int(amount.rstrip("KMGT")) * 1024 ** ("KMGT".find(amount[-1]) + 1 or 2)

    @property
    def warning_seconds(self) -> int:
        return self.warning or (max(1, min(300, _seconds(self.time) // 4)) if self.time else 300)


def with_profile(profile: str | None, given: dict[str, Any]) -> dict[str, Any]:
    """The profile's values, replaced by the given ones. Directives and set-up lines add up."""
    path = profile_path(profile or DEFAULT_PROFILE)
    if profile and not path.is_file():
        saved = ", ".join(sorted(each.stem for each in _profiles().glob("*.yaml"))) or "none"
        raise ExperimentError(
            f"There is no profile {path}. Save one with --save-profile. Saved profiles: {saved}."
        )
    values = _read(path) if path.is_file() else {}
    added = {name: list(dict.fromkeys(values.get(name, []) + given[name])) for name in LISTS if name in given}
    return values | given | added


def save_profile(profile: str, values: dict[str, Any]) -> Path:
    path = profile_path(profile)
    if path.exists():
        _read(path)  # Refuses a file that is no profile.
    content = {"format_version": FORMAT_VERSION} | values
    write_text(path, yaml.safe_dump(content, sort_keys=False, allow_unicode=True))
    return path


def profile_path(profile: str) -> Path:
    is_file = "/" in profile or profile.endswith((".yaml", ".yml"))
    return user_path(profile) if is_file else _profiles() / f"{profile}.yaml"


def _profiles() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "guidecap", "clusters").expanduser()


def _read(path: Path) -> dict[str, Any]:
    values = read_yaml(path)
    if str(values.pop("format_version", FORMAT_VERSION)) != str(FORMAT_VERSION):
        raise ExperimentError(f"{path} is from a newer guidecap. Upgrade guidecap to read it.")
    named = {key.replace("-", "_"): value for key, value in values.items() if value not in ("", None)}
    return {key: _typed(path, key, value) for key, value in named.items()}


def _typed(path: Path, key: str, value: Any) -> Any:
    if key not in (kinds := get_type_hints(Resources)):
        raise ExperimentError(f"{path}: there is no key {key}. The keys are {', '.join(kinds)}.")
    try:  # A lone line is not to be split at its commas.
        return typed([value] if key in LISTS and isinstance(value, str) else value, kinds[key])
    except ValueError as error:
        raise ExperimentError(f"{path}: {key} must be {error}, not {value!r:.60}.") from error


def _seconds(time: str) -> int:
    """SLURM's forms: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if not (match := re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", time)):
        raise ExperimentError(f"--time {time!r} should be like 90 (minutes), 12:00:00 or 2-00:00:00.")
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    return 86400 * int(match[1] or 0) + sum(part * unit for part, unit in zip(parts, units, strict=False))


def _check_directive(directive: str) -> None:
    try:
        words = shlex.split(directive)
    except ValueError:
        words = []
    if not (words and words[0].startswith("-") and directive.isprintable()):
        raise ExperimentError(
            f"--directive {directive!r} should be an sbatch option on one line, such as --qos=long."
        )
    for word in words:
        name = word.partition("=")[0] if word.startswith("--") else word[:2]
        for names, instead in OWN_DIRECTIVES.items():
            if name in names:
                raise ExperimentError(f"--directive {directive}: guidecap sets {name} itself. Use {instead}.")


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
