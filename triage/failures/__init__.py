"""From a log's text to failures and their signatures. Nothing here runs a tool."""

from triage.failures.classify import classify_file, classify_stream, classify_text
from triage.failures.failure import Failure, failure_of
from triage.failures.kinds import KINDS

__all__ = ["KINDS", "Failure", "classify_file", "classify_stream", "classify_text", "failure_of"]
