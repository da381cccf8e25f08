"""The real W&B client against a stand-in server on the loopback address."""

import gzip
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from guidecap.config.recipes import resolve
from guidecap.runs.claiming import record_launch
from guidecap.runs.folder import RunFolder
from guidecap.runs.metrics_file import MetricsFile
from guidecap.training.tracking.wandb_run import WandbRun

pytestmark = pytest.mark.slow


class Server(ThreadingHTTPServer):
    """Keeps one run: its config, history and summary."""

    status = 200

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.run, self.history, self.summary, self.ids = None, [], "{}", set()
        self.sweep, self.trials = "", []

    @property
    def steps(self):
        return [row["step"] for row in map(json.loads, self.history) if "step" in row]

    def answer(self, query, variables):
        if "SweepWithRuns" in query:
            return {"project": {"sweep": {"config": self.sweep, "runs": {"edges": []}}}}
        if "createAgent" in query:
            return {"createAgent": {"agent": {"id": "1"}}}
        if "agentHeartbeat" in query:
            commands = [self.trials.pop(0)] if self.trials and variables["runState"] == "{}" else []
            return {"agentHeartbeat": {"commands": json.dumps(commands)}}
        if "upsertBucket" in query:
            self.ids.add(variables.get("name"))
            self.run = (self.run or {}) | {key: value for key, value in variables.items() if value}
            project = {"name": self.run["project"], "entity": {"name": "team"}}
            return {"upsertBucket": {"bucket": {"id": "1", "name": self.run["name"], "project": project}}}
        if "historyLineCount" in query:
            bucket = self.run and {
                "id": "1",
                "name": self.run["name"],
                "config": self.run["config"],
                "summaryMetrics": self.summary,
                "historyLineCount": len(self.history),
                "historyTail": json.dumps(self.history[-1:]),
                "eventsLineCount": 0,
                "eventsTail": "[]",
                "logLineCount": 0,
                "wandbConfig": '{"t": 1}',
            }
            return {"model": {"bucket": bucket}}
        if "createRunFiles" in query:
            return {"createRunFiles": {"files": []}}
        return {"viewer": {"id": "1", "entity": "team", "username": "user", "flags": "{}"}}

    def stream(self, files):
        if chunk := files.get("wandb-history.jsonl"):
            self.history[chunk["offset"] :] = chunk["content"]
        if chunk := files.get("wandb-summary.json"):
            self.summary = chunk["content"][-1]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
        answer = {}
        if self.path == "/graphql":
            request = json.loads(body)
            answer = {"data": self.server.answer(request["query"], request.get("variables") or {})}
        elif self.path.endswith("/file_stream"):
            self.server.stream(json.loads(body).get("files") or {})
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    with Server() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path / "config"))
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("WANDB_MODE", "online")
        monkeypatch.chdir(tmp_path)  # `wandb sync` keeps its log there.
        yield server
        server.shutdown()


@pytest.fixture
def folder(tmp_path):
    return RunFolder(tmp_path / "my run")


@pytest.fixture
def launch(folder, caplog):
    caplog.set_level("INFO", "guidecap")

    def run(steps, *settings):
        config = resolve("fc", [f"out={folder.path}", *settings])
        record_launch(folder, config, "fingerprint")
        metrics = MetricsFile(folder.metrics)
        with WandbRun(config.wandb, folder) as wandb:
            for step in steps:
                place = {"stage": "cross_entropy", "epoch": step, "step": step, "stage_step": step}
                metrics.add(row := place | {"val/cider": 1 / step})
                wandb.log_row(row)
        return config

    return run


def test_a_resumed_run_goes_on_online_with_its_new_config_and_scores(server, launch, folder, caplog):
    launch([1, 2], "cross_entropy.epochs=2")
    launch([3], "wandb.mode=disabled")
    config = launch([4], "cross_entropy.epochs=4")
    WandbRun(resolve("fc").wandb, folder).report_scores("cross_entropy", "test", {"CIDEr": 0.5})
    assert server.steps == [1, 2, 3, 4]
    assert server.ids - {None} == {folder.record().id}
    assert json.loads(server.run["config"])["cross_entropy"]["value"]["epochs"] == config.cross_entropy.epochs
    summary = json.loads(server.summary)
    assert (summary["best/val/cider"], summary["cross_entropy/test/CIDEr"]) == (1, 0.5)
    assert "wandb sync" not in caplog.text and "W&B failed" not in caplog.text


def test_the_printed_command_joins_offline_pieces_in_order(server, launch, folder, caplog):
    launch([1, 2], "wandb.mode=offline")
    launch([3, 4])
    assert "has not been uploaded" in caplog.text and server.run is None
    command = caplog.messages[-1].removeprefix("To upload this run to W&B: ")
    subprocess.run(["sh", "-c", f'"$0" -m {command}', sys.executable], check=True, timeout=120)
    assert server.steps == [1, 2, 3, 4]
    caplog.clear()
    launch([5])
    assert server.steps == [1, 2, 3, 4, 5]
    assert "W&B is offline" not in caplog.text


def test_syncing_in_the_middle_of_a_launch_repeats_no_step(server, launch, folder):
    def sync():
        subprocess.run(
            [sys.executable, "-m", "wandb", "sync", folder.path / "wandb"], check=True, timeout=120
        )

    def steps():
        yield from range(2, 300)  # Enough for W&B to write part of its buffer.
        sync()
        assert server.steps == [1]

    launch([1], "wandb.mode=offline")
    launch(steps(), "wandb.mode=offline")
    sync()
    assert server.steps == list(range(1, 300))


def test_no_login_means_offline(server, launch, monkeypatch, caplog):
    monkeypatch.delenv("WANDB_API_KEY")
    launch([1])
    assert "not logged in" in caplog.text and "wandb sync" in caplog.text
    assert server.run is None


def test_a_key_that_the_server_refuses_means_offline(server, launch, caplog):
    server.status = 401
    launch([1])
    assert "W&B is offline" in caplog.text and "wandb sync" in caplog.text


def test_a_malformed_key_means_offline(server, launch, monkeypatch, caplog):
    monkeypatch.setenv("WANDB_API_KEY", "short")
    launch([1])
    assert "WANDB_API_KEY invalid" in caplog.text and "wandb sync" in caplog.text


@pytest.mark.parametrize("silent", [False, True])
def test_no_network_means_offline(server, launch, monkeypatch, caplog, silent):
    monkeypatch.setattr("guidecap.training.tracking.wandb_pieces.SECONDS_TO_ANSWER", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        if silent:  # Like a firewall that drops packets.
            deaf.listen()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        launch([1])
    assert "cannot be reached" in caplog.text and "wandb sync" in caplog.text


def test_the_real_agent_runs_the_example_sweep_and_a_requeued_trial_resumes(server, scenes_data, monkeypatch):
    server.sweep = (Path(__file__).parents[3] / "docs/sweep.yaml").read_text()
    Path("data").mkdir()
    Path("data/flickr8k").symlink_to(scenes_data)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("WANDB_NAME", "my trial")
    for kind, epochs in (("run", 1), ("resume", 2)):
        values = {"cross_entropy.learning_rate": 1e-05, "model.standardise": False, "model.init_range": None}
        values |= {"size": "tiny", "cross_entropy.epochs": epochs, "wandb.samples": 0}
        arguments = {key: {"value": value} for key, value in values.items()}
        server.trials.append({"type": kind, "run_id": "abc123", "program": "guidecap", "args": arguments})
    agent = subprocess.run(
        ["wandb", "agent", "--count", "2", "team/captions/sweep1"],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert "resuming from step 3" in agent.stderr and "W&B failed" not in agent.stderr, agent.stderr
    record = RunFolder("sweeps/updown-abc123").record()
    assert server.ids - {None} == {record.id} == {"abc123"}
    assert record.settings["cross_entropy.learning_rate"] == 1e-05
    assert (server.run["sweep"], server.run["displayName"]) == ("sweep1", "my trial")
    assert server.steps == sorted(server.steps) and server.steps[-1] == 6
    assert "best/val/cider" in json.loads(server.summary)


def test_a_submitted_agent_lets_its_trial_save_and_is_requeued(server, scenes_data, guidecap, tmp_path):
    server.sweep = (Path(__file__).parents[3] / "docs/sweep.yaml").read_text()
    values = {"data": str(scenes_data), "size": "tiny", "cross_entropy.epochs": 500, "wandb.samples": 0}
    arguments = {key: {"value": value} for key, value in values.items()}
    server.trials.append({"type": "run", "run_id": "abc123", "program": "guidecap", "args": arguments})
    slurm = 'srun() { shift 6; "$@"; }; squeue() { echo RUNNING None; }; scontrol() { echo "$@"; }'
    Path("empty.yaml").touch()
    options = ["--dry-run", "--profile", "empty.yaml", "--setup", slurm]
    script = guidecap("submit", *options, "agent", "team/captions/sweep1").out
    run = RunFolder("sweeps/updown-abc123")
    with subprocess.Popen(["bash", "-c", script], stdout=subprocess.PIPE, start_new_session=True) as job:
        while job.poll() is None and not run.last("cross_entropy").exists():
            time.sleep(0.1)
        for pid in (int(path.name) for path in Path("/proc").glob("[0-9]*")):  # As SLURM signals a step
            with suppress(ProcessLookupError):
                if os.getsid(pid) == job.pid:
                    os.kill(pid, signal.SIGUSR1)
        assert b"requeue" in job.communicate()[0] and job.returncode == 75
    assert not run.finished("cross_entropy") and not list(run.path.glob(".lock*"))
