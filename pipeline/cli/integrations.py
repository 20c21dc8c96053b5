"""Implements `plugin`, `ui` and `mcp`, which install or start the other front ends."""

import os
import webbrowser
from typing import Annotated

from typer import Option

from pipeline.archive import ownership
from pipeline.cli.command import CommandContext, create_group, define_command
from pipeline.dsh import plugin_installation
from pipeline.dsh.home import DshHome
from pipeline.notices.errors import InvalidInputError, describe_extra_installation
from pipeline.policy.layers import to_absolute_path

plugin_commands = create_group()

_STATE_MESSAGES = {
    "absent": "The plugin is not installed. `coldstore plugin install` adds it.",
    "current": "The plugin is installed in {directory}, and is current.",
    "stale": "The plugin is installed in {directory}, but is stale.",
}


@plugin_commands.command("install")
@define_command
def run_plugin_install(context: CommandContext) -> None:
    """Add the plugin to this home's DSH, or bring it up to date. Your own rows in cordis.patch.yml are not touched.

    An earlier --cold or --policy is kept until you give another, or run `plugin remove`.

    Example: coldstore plugin install
    """
    from pipeline.plugin import installer

    options = installer.inherit_options(context.get_options())
    result = installer.install_plugin(ownership.open_store(options))
    lines = [
        f"Installed the plugin in {result.data.directory}, with one row in {result.data.patch_file}.",
        *(f"It uses --{name} {path}." for name, path in (("cold", options.cold), ("policy", options.policy)) if path),
        'Restart DSH, and look for "Cold sessions" in its sidebar.',
    ]
    context.print_result(result.data, lines, result.notices)


@plugin_commands.command("status")
@define_command
def run_plugin_status(context: CommandContext) -> bool:
    """Say whether the plugin is installed and matches this coldstore. A stale one exits 1.

    Example: coldstore plugin status
    """
    DshHome(home := context.get_options().home_path).require_home()
    state = plugin_installation.get_plugin_state(home)
    context.print_result(
        state,
        [_STATE_MESSAGES[state.state].format(directory=state.directory)],
        [state.problem] if state.problem else [],
    )
    return state.state == "stale"


@plugin_commands.command("remove")
@define_command
def run_plugin_remove(context: CommandContext) -> None:
    """Take the plugin out of DSH. Cold sessions stay where they are.

    Example: coldstore plugin remove
    """
    from pipeline.plugin import installer

    DshHome(context.get_options().home_path).require_home()
    removed = installer.remove_plugin(context.get_options())
    context.print_result({"removed": removed}, ["Removed the plugin." if removed else "The plugin is not installed."])


@define_command
def run_ui(
    context: CommandContext,
    port: Annotated[int, Option("--port", min=0, max=65535, metavar="PORT", help="0 takes a free one.")] = 0,
    open_browser: Annotated[bool, Option("--open/--no-open", help="Open the page in the browser.")] = True,
) -> None:
    """Serve a page on 127.0.0.1 to review, search and restore, until Ctrl-C. The printed URL holds its secret.

    Example: coldstore ui --no-open
    """
    options = context.get_options()
    # A bad value in the policy is corrected on the page, so it must not stop the page from starting.
    if not options.policy_path.exists():
        context.open_store()
    try:
        from pipeline.web.server import Server
    except ModuleNotFoundError as error:
        raise _build_missing_extra_error("page", "ui", error) from None
    with Server(options, port) as server:
        context.print_result({"url": server.url}, [server.url])
        if open_browser:
            webbrowser.open(server.get_single_use_url())
        server.run()


@define_command
def run_mcp(
    context: CommandContext,
    project: Annotated[
        str | None,
        Option("--project", metavar="DIR", help="The agent's directory, for agentScope. Default: the current one."),
    ] = None,
) -> None:
    """Let another agent search and read sessions: an MCP server on standard input and output. It changes no session.

    Example: coldstore mcp
    """
    context.open_store()
    try:
        from pipeline.mcp.server import serve_stdio
    except ModuleNotFoundError as error:
        raise _build_missing_extra_error("server", "mcp", error) from None
    serve_stdio(context.get_options(), str(to_absolute_path(project)) if project else os.getcwd())


def _build_missing_extra_error(feature: str, extra: str, error: ModuleNotFoundError) -> InvalidInputError:
    return InvalidInputError(
        f'The {feature} needs the "{extra}" extra ({error.name} is missing). {describe_extra_installation(extra)}'
    )
