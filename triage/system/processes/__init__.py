"""The only place that starts a process: limits, capped logs, and no survivors."""

from triage.system.processes.command import Command, Exit, Limits, Warm, worker
from triage.system.processes.launch import warm_up
from triage.system.processes.quiet import alone, beside_others
from triage.system.processes.supervise import capture, run
from triage.system.processes.threads import OverBudget, thread_pool, until

__all__ = [
    "Command",
    "Exit",
    "Limits",
    "OverBudget",
    "Warm",
    "alone",
    "beside_others",
    "capture",
    "run",
    "thread_pool",
    "until",
    "warm_up",
    "worker",
]
