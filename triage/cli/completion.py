import click
from click.shell_completion import CompletionItem, get_completion_class


def case_names(context: click.Context, parameter: click.Parameter, begun: str) -> list[CompletionItem]:
    """Complete files, and the catalogue's names where no file starts that way.

    A shell takes one of the two at a time.
    """
    from glob import escape, iglob

    from triage.opening.catalogue import catalogue
    from triage.system.errors import TriageError

    try:
        names = [name for name in catalogue() if name.startswith(begun)]
    except TriageError:
        names = []
    if names and not any(iglob(escape(begun) + "*")):
        return [CompletionItem(name) for name in names]
    return [CompletionItem(begun, type="file")]


def backend_names(context: click.Context, parameter: click.Parameter, begun: str) -> list[str]:
    from triage.toolchains.targets import BACKENDS

    return [name for name in BACKENDS if name.startswith(begun)]


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> int:
    """Print the script that completes commands, options and models in a shell.

    For bash, put this in ~/.bashrc: eval "$(triage completion bash)"
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(context.find_root().command, {}, "triage", "_TRIAGE_COMPLETE").source())
    return 0
