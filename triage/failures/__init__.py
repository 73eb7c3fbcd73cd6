"""From a log's text to failures and their signatures. Nothing here runs a tool."""

from triage.failures.classify import classify_file, classify_stream, classify_text
from triage.failures.failure import KINDS, STAGES, Failure

__all__ = ["KINDS", "STAGES", "Failure", "classify_file", "classify_stream", "classify_text"]
