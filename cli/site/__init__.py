"""`locum site`: a hospital's commands."""

from locum.cli.parsing import Commands
from locum.cli.site import joining, models, running, sharing
from locum.cli.state_folders import add_state_commands


def register(commands: Commands) -> None:
    add = add_state_commands(commands, "site", "Take part in a study as a hospital.")
    for module in (joining, sharing, running, models):
        module.register(add)
