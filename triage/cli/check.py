from typing import Any

import click

from triage.cli import options

_STATUS = {"passes": 0, "same": 1, "different": 125}


@click.command(cls=options.WithCommand)
@click.argument("case", required=False)
@options.export_options
@options.case_options
@options.test_options
def check(case: str | None, **values: Any) -> int:
    """Exit with 0 if the case passes, 1 on the same failure, 125 on another: for `git bisect run`.

    It uses the tools that you name, or else this environment's, never those stored with the case. For a bare
    file that has no result in the output folder, any failure counts as the same.
    """
    from triage import api
    from triage.cli import output

    found = api.check(case, given=options.given_of(values), settings=options.settings_of(values))
    outcome = found.outcome.value
    if values["as_json"]:
        output.emit_json({"outcome": outcome, "failure": found.seen and found.seen.to_json(), "why": found.why})
    else:
        output.say(
            {"passes": "passes", "same": "same failure", "different": "different"}[outcome]
            + f": {found.why[:240]}" * bool(found.why)
        )
    return _STATUS[outcome]
