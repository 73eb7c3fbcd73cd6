from typing import Any

import click

from triage.cli import options
from triage.cli.completion import case_names
from triage.system.errors import explained

_OUTCOMES = {"passes": (0, "passes"), "same": (1, "same failure"), "different": (125, "different")}


@click.command(cls=options.WithCommand)
@click.argument("case", required=False, shell_complete=case_names)
@options.export_options
@options.case_options
@options.speed_options
@options.test_options
def check(case: str | None, **values: Any) -> int:
    """Exit with 0 if the case passes, 1 on the same failure, 125 on another or on no verdict: for `git bisect run`.

    It uses the tools that you name, or else this environment's, never those stored with the case. For a bare
    file that has no result in the output folder, any failure counts as the same.
    """
    from triage import api
    from triage.cli import output

    document = {}
    try:
        found = api.check(case, given=options.given_of(values), settings=options.settings_of(values))
    except api.BadInput:
        raise
    except Exception as error:
        # `git bisect run` would take any other status for a bad commit.
        found = api.Verdict(api.Outcome.DIFFERENT, why=explained(error))
        document["error"] = found.why
        output.say(f"triage: {found.why}", err=True)
    status, words = _OUTCOMES[found.outcome.value]
    if values["as_json"]:
        failure = found.seen and found.seen.to_json()
        output.emit_json({"outcome": found.outcome.value, "failure": failure, "why": found.why, **document})
    elif not document:
        output.say(f"{words}: {found.why[:240]}" if found.why else words)
    return status
