"""`locum server`: the coordinator's commands."""

from locum.cli.parsing import Commands
from locum.cli.server import members, results, running, setting_up
from locum.cli.state_folders import add_state_commands


def register(commands: Commands) -> None:
    add = add_state_commands(commands, "server", "Run a study between real hospitals.")
    for module in (setting_up, members, running, results):
        module.register(add)
