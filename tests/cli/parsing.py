import click

from kubestow.cli import main


def parsed(name, *arguments):
    """The values that a command would be called with. It does not run."""
    context = click.Context(main)
    required = [_given(each) for each in main.get_command(context, name).params if each.required]
    _, command, rest = main.resolve_command(context, [name, *required, *arguments])
    return command.make_context(name, rest, context).params


def _given(parameter):
    choices = getattr(parameter.type, "choices", None)
    return choices[0] if choices and isinstance(parameter, click.Argument) else f"{parameter.opts[0]}=given"
