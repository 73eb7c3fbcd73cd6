"""What triage leaves behind: results, the bundle, the issue, and a suite's reports."""
