"""constraints.txt, which `make` and the images install from."""

import tomllib
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = [line for lines in PROJECT["optional-dependencies"].values() for line in lines]
NEEDED = [Requirement(line) for line in PROJECT["dependencies"] + EXTRAS]
LINES = (ROOT / "constraints.txt").read_text(encoding="utf-8").splitlines()
PINS = [Requirement(line) for line in LINES if not line.startswith("#")]


def versions(**environment):
    chosen = (pin for pin in PINS if not pin.marker or pin.marker.evaluate(environment))
    return {pin.name: str(pin.specifier).removeprefix("==") for pin in chosen}


def unmet(requirements, locked):
    def is_met(needed):
        version = locked.get(canonicalize_name(needed.name))
        return version and needed.specifier.contains(version, prereleases=True)

    return [str(needed) for needed in requirements if not is_met(needed)]


def test_each_line_is_one_version_from_no_particular_index():
    for pin in PINS:
        [version] = pin.specifier
        assert version.operator == "==" and "+" not in version.version and not pin.url, pin


@pytest.mark.parametrize("python", ["3.11.0", "3.12.0", "3.13.0", "3.14.0"])
def test_the_lock_file_meets_every_dependency_and_extra(python):
    locked = versions(python_full_version=python, python_version=python.removesuffix(".0"))
    assert unmet(NEEDED, locked) == [], "Run `make lock`."


def test_the_lock_file_meets_what_the_locked_packages_need():
    """Only a package that is installed at its locked version can say what it needs."""
    locked, needed = versions(), []
    for name, version in locked.items():
        try:
            package = distribution(name)
        except PackageNotFoundError:
            continue
        if package.version == version:
            needed += map(Requirement, package.requires or [])
    needed = [each for each in needed if not each.marker or each.marker.evaluate({"extra": ""})]
    assert needed and unmet(needed, locked) == [], "Run `make lock`."
