"""Problems that affect one image each, gathered so that the user can fix them all at once."""

from collections.abc import Sequence

SHOWN = 20


def listed(problems: Sequence[str]) -> str:
    lines = [f"  {problem}" for problem in problems[:SHOWN]]
    if len(problems) > SHOWN:
        lines.append(f"  … and {len(problems) - SHOWN:,} more")
    return "\n".join(lines)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
