"""A real Dask scheduler and two workers on loopback."""

import os
import signal
import threading
from pathlib import Path

import dask
import pytest
from distributed import LocalCluster

from tests.support import builders
from tests.support.build_trees import CHAIN, build_tree
from tests.support.known_cases import iree
from tests.support.running import ONLY_STAGES
from tests.support.waiting import wait_until
from triage import api


@pytest.mark.whole
def test_a_lost_workers_models_run_again_and_bundles_come_back():
    for number in range(6):
        builders.write_onnx(f"models/{number}.onnx", builders.RELU if number else builders.ANTIALIAS)
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        nanny, killed = cluster.workers[0], []

        def kill_a_busy_worker():
            wait_until(lambda: cluster.scheduler.workers[nanny.worker_address].processing)
            killed.append(nanny.pid)
            os.kill(nanny.pid, signal.SIGKILL)

        (killer := threading.Thread(target=kill_a_busy_worker)).start()
        suite = api.run(
            "models", given=api.Given(iree("3.14.0")), suite=api.SuiteSettings(scheduler=cluster.scheduler_address)
        )
        killer.join()
        assert nanny.pid not in killed != []
    assert [row.cause for row in suite.rows] == ["unsupported-op @ onnx.Resize", *[None] * 5]
    failed = suite.result("0")
    assert failed.report.zip.exists() and failed.report.replayed
    assert api.check(failed.dir, given=api.Given(iree("3.14.0"))).outcome is api.Outcome.SAME


@pytest.mark.whole
def test_a_worker_notices_its_own_rebuilt_tools_and_a_lost_scheduler_is_one_message(tmp_path):
    for name in "ab":
        Path(f"{name}.mlir").write_text(CHAIN)
    given = api.Given(build_tree())
    with LocalCluster(
        n_workers=1, threads_per_worker=2, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as cluster:

        def run():
            suite = api.SuiteSettings(scheduler=cluster.scheduler_address)
            return api.run("*.mlir", given=given, settings=ONLY_STAGES, suite=suite)

        assert run().passed()
        before = Path("triage-out/a/result.json").stat().st_mtime_ns
        assert (run().passed(), Path("triage-out/a/result.json").stat().st_mtime_ns) == (True, before)
        build_tree("[ $# = 1 ] || { echo 'a.mlir:1:1: error: it broke'; exit 1; }")
        assert not run().passed()

        build_tree(f"[ $# = 1 ] || {{ touch {tmp_path}/started; sleep 3; }}")

        def lose_the_scheduler():
            wait_until(Path("started").exists)
            cluster.sync(cluster.scheduler.close)

        threading.Thread(target=lose_the_scheduler).start()
        with (
            dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
            pytest.raises(api.ToolMissing, match="was lost"),
        ):
            run()


@pytest.mark.whole
def test_a_fix_comes_back_from_a_worker():
    builders.write_onnx("models/pad.onnx", builders.WRAP_PAD)
    builders.write_onnx("models/relu.onnx", builders.RELU)
    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        pad, relu = api.fix_all("models", scheduler=cluster.scheduler_address)
    assert (pad.runs, pad.changes, relu.runs, relu.changes) == (True, ["Pad as a Gather"], True, [])
    for file in (pad.model, pad.module, pad.script, pad.steps[0].issue):
        assert file.is_relative_to(Path("triage-out").absolute()) and file.stat().st_size
