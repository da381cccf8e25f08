"""Starting and ending the pieces of a W&B run. Every launch makes one, online or offline, under one id.

A piece is written under `unfinished/` and moved up when it is whole. `wandb sync` would stop at a piece that
is cut short, and would repeat its rows if it read that piece again.
"""

import logging
import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import requests

if TYPE_CHECKING:
    from wandb import Run

log = logging.getLogger(__name__)

SECONDS_TO_ANSWER = 5
SECONDS_TO_START = 30
SECONDS_TO_FINISH = 120


class WandbPieces:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._variables: list[str] = []

    def start(self, offline: bool, **arguments: Any) -> "Run":
        """Online if allowed, logged in and in reach, and otherwise offline. Never a prompt."""
        import wandb

        # W&B's own choice is the home folder, which a compute node may not be able to write to.
        for name, place in (("WANDB_DATA_DIR", "data"), ("WANDB_CACHE_DIR", "cache")):
            if name not in os.environ:
                os.environ[name] = str(self.folder / place)
                self._variables.append(name)
        (self.folder / "unfinished").mkdir(parents=True, exist_ok=True)
        settings = wandb.Settings(
            init_timeout=SECONDS_TO_START,
            finish_timeout=SECONDS_TO_FINISH,
            finish_timeout_raises=True,
            silent=True,
            console="off",
            symlink=False,
        )
        # An offline piece remembers `resume`, so that `wandb sync` appends it to the earlier ones.
        arguments |= {"dir": self.folder / "unfinished", "resume": "allow", "reinit": "create_new"}
        if not offline and wandb.setup().settings.mode not in ("offline", "dryrun"):
            try:
                if not (obstacle := self._obstacle()):
                    run = wandb.init(mode="online", settings=settings, **arguments)
                    log.info("W&B: %s", run.url)
                    return run
            except Exception as error:  # W&B raises many kinds.
                obstacle = str(error).rstrip(".")
                _stop_service()  # It would go on holding the run's id.
            log.info("W&B is offline: %s.", obstacle)
        return wandb.init(mode="offline", settings=settings, **arguments)

    def finish(self, run: "Run", exit_code: int) -> None:
        piece = Path(run.dir).parent
        run.finish(exit_code=exit_code)
        target = self.folder / piece.name
        while target.exists():  # Names count in seconds.
            target = target.with_name(f"{target.name}+")
        piece.rename(target)

    def release(self) -> None:
        _stop_service()
        while self._variables:
            os.environ.pop(self._variables.pop(), None)

    def waiting(self) -> list[Path]:
        """The offline pieces that `wandb sync` has not uploaded."""
        files = self.folder.glob("offline-run-*/*.wandb")
        return sorted(file for file in files if not file.with_suffix(".wandb.synced").exists())

    def sync_command(self) -> str:
        return shlex.join(["wandb", "sync", str(self.folder)])

    def _obstacle(self) -> str | None:
        import wandb

        if not wandb.login(prompt=False, verify=False):
            return "you are not logged in (`wandb login`)"
        if self.waiting():  # Going online now would put later steps before earlier ones.
            return "the earlier part of this run has not been uploaded"
        server = wandb.setup().settings.base_url
        try:  # W&B itself would keep trying for minutes.
            requests.head(server, timeout=SECONDS_TO_ANSWER)
        except requests.exceptions.SSLError:  # Something answered, and W&B has its own list of certificates.
            return None
        except requests.RequestException:
            return f"{server} cannot be reached from here"
        return None


def _stop_service() -> None:
    """Ends W&B's own process. That is also the only way to replace one that has died."""
    import wandb

    if wandb.run is None:  # Otherwise the caller is using it for a run of their own.
        with suppress(Exception):
            wandb.teardown()
