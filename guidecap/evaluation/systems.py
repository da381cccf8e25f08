"""What a comparison is made of: systems, and the pairs of them that were tested."""

from dataclasses import dataclass
from typing import Any

from caption_metrics import significance
from caption_metrics.significance import Difference, Estimate, Scope
from guidecap.evaluation.compared_runs import ComparedRun
from guidecap.evaluation.grouping import shared_stages


@dataclass(frozen=True)
class System:
    """Runs that differ only in their seed."""

    name: str
    runs: list[ComparedRun]
    scores: dict[str, Estimate]  # By pycocoevalcap's keys, on its scale.
    differences: dict[str, Difference]  # From the first system, for which it is empty.
    settings: dict[str, Any] | None  # Only those on which the systems disagree. None for results files.

    @property
    def signature(self) -> dict[str, object]:
        return self.runs[0].scores.signature

    @property
    def shared_stages(self) -> list[str]:
        return shared_stages(self.runs)


@dataclass(frozen=True)
class Pair:
    """Two systems. The first is the better one on the deciding metric."""

    system: System
    against: System
    differences: dict[str, Difference]
    holm: dict[str, float]  # Each p value, corrected for the number of pairs.

    @property
    def compares(self) -> Scope:
        return next(iter(self.differences.values())).compares

    def significant(self, key: str) -> bool:
        return self.holm[key] < 1 - significance.LEVEL
