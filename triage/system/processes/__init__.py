"""The only place that starts a process: limits, capped logs, and no survivors."""

from triage.system.processes.command import Command, Exit, Limits, Warm
from triage.system.processes.launch import warm_up
from triage.system.processes.supervise import capture, discard, run
from triage.system.processes.threads import OverBudget, alone, beside_others, deadline, thread_pool, until
from triage.system.processes.workers import CallFailed, Python, call

__all__ = [
    "CallFailed",
    "Command",
    "Exit",
    "Limits",
    "OverBudget",
    "Python",
    "Warm",
    "alone",
    "beside_others",
    "call",
    "capture",
    "deadline",
    "discard",
    "run",
    "thread_pool",
    "until",
    "warm_up",
]
