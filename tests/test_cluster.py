"""A real Dask scheduler and two workers on loopback."""

import os
import signal
import threading

from distributed import LocalCluster

from tests import builders
from tests.known_cases import iree
from tests.test_processes import wait_until
from triage import api


def test_a_lost_workers_models_run_again_and_bundles_come_back():
    for number in range(8):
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
    assert [row.cause for row in suite.rows] == ["unsupported-op @ onnx.Resize", *[None] * 7]
    failed = suite.result("0")
    assert failed.report.zip.exists() and failed.report.replayed
    assert api.check(failed.dir, given=api.Given(iree("3.14.0"))).outcome is api.Outcome.SAME
