"""The command line. Commands import what they need when they run, so that help and `classify` start at once."""

import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

import click

from triage import __version__
from triage.cli.completion import completion
from triage.cli.on_a_failure import bisect, check, reduce, report
from triage.cli.on_models import fix, run
from triage.cli.toolchains import toolchains
from triage.cli.without_running import classify, merge, models
from triage.system.errors import TriageError, explained

INTERRUPTED = 130
BROKEN = 70


@click.group(
    commands=[run, fix, classify, reduce, bisect, check, report, merge, models, toolchains, completion],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="triage")
def triage() -> None:
    """Find out why a model fails on its way from PyTorch through ONNX and torch-mlir to IREE."""


def _end(message: str, status: int) -> NoReturn:
    from triage.cli.output import emit_error

    with suppress(OSError):  # after a hangup there is no terminal
        emit_error(message)
    sys.exit(status)


def main() -> NoReturn:
    # Being told to stop is an interrupt too: checkouts are restored and processes ended.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # nohup has asked for it to be ignored
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        sys.exit(triage.main(prog_name="triage", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        sys.exit(2)
    except (click.Abort, KeyboardInterrupt):
        _end("Interrupted. The same command goes on from here.", INTERRUPTED)
    except TriageError as error:
        _end(str(error), error.exit_status)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except Exception as error:
        _end(explained(error), 2 if isinstance(error, OSError) else BROKEN)
