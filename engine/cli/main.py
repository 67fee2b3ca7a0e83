"""The `layerscope` command: one sub-command per analysis, and those that work on the store."""

import argparse
import inspect
import logging
import os
import sys
from typing import Any

import tyro
from pydantic import ValidationError

from engine.analyses import ANALYSES
from engine.cli.commands import COMMANDS, show
from engine.core.config import RunConfig, field_errors
from engine.core.errors import LayerscopeError
from engine.core.process import tune_process


def parse_config(config: type[RunConfig], arguments: list[str]) -> RunConfig:
    """The config that some flags give. A setting with no flag stays unset."""
    peek = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    peek.add_argument("--preset", nargs="?", default="quick")
    values: dict[str, Any] = dict.fromkeys(config.model_fields, tyro.MISSING)
    values |= config.defaults(peek.parse_known_args(arguments)[0].preset)
    # tyro only collects the flags; validating them here gives errors that name a flag.
    collect = {"__init__": lambda _, **given: values.update(given), "__doc__": config.__doc__}
    flags: Any = type(config.__name__, (config,), collect | {"__module__": config.__module__})
    default = flags.model_construct(**values)
    tyro.cli(flags, default=default, args=arguments, prog=f"layerscope {config.kind}")
    named = {_setting_of(word, config) for word in arguments if word.startswith("--")}
    return config(**{name: value for name, value in values.items() if name in named})


def _setting_of(flag: str, config: type[RunConfig]) -> str:
    """The field that a flag such as --max-tokens=8 or --no-dense sets."""
    name = flag.removeprefix("--").partition("=")[0].replace("-", "_")
    return name if name in config.model_fields else name.removeprefix("no_")


def _dispatch(arguments: list[str]) -> None:
    targets = {kind: analysis.config for kind, analysis in ANALYSES.items()} | COMMANDS
    parser = argparse.ArgumentParser(
        "layerscope", description="A workbench for a language model's hidden states."
    )
    choices = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, target in targets.items():
        choices.add_parser(name, help=(inspect.getdoc(target) or "").split("\n")[0])
    name = parser.parse_args(arguments[:1]).command
    if name in COMMANDS:
        tyro.cli(COMMANDS[name], args=arguments[1:], prog=f"layerscope {name}")
    else:
        from engine.jobs.runner import run_here

        show(run_here(parse_config(ANALYSES[name].config, arguments[1:])))


def main(arguments: list[str] | None = None) -> None:
    tune_process()
    logging.basicConfig(format="%(message)s")
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        _dispatch(sys.argv[1:] if arguments is None else arguments)
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except ValidationError as error:
        sys.exit("\n".join(_complaint(*item) for item in field_errors(error).items()))
    except (LayerscopeError, OSError) as error:
        sys.exit(_complaint(getattr(error, "field", None), str(error)))
    except KeyboardInterrupt:
        sys.exit(130)


def _complaint(field: str | None, message: str) -> str:
    return f"error: --{field.replace('_', '-')}: {message}" if field else f"error: {message}"
