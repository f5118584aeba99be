"""`stimloop weights`: transfers the pose weights to a machine that is never online."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Typer

from stimloop.cli.output import print_line

app = Typer(help="Copy the pose weights to a machine that is never online.", no_args_is_help=True)


@app.command("export")
def export_weights(
    directory: Annotated[Path, Argument(help="The output directory. It is created if missing.")],
) -> None:
    """Write both pose networks to a directory. Downloads them first if they are not cached."""
    from stimloop_capture.engines.weights import copy_weights, ensure_weights
    from stimloop_core.settings import load_settings

    copy_weights(ensure_weights(load_settings().weights), directory)
    print_line(f"Wrote the pose weights to {directory}. Next: `stimloop weights import`.")


@app.command("import")
def import_weights(
    directory: Annotated[Path, Argument(help="A directory from `stimloop weights export`.")],
) -> None:
    """Verify both pose networks and copy them into this user's cache. Needs no network."""
    from stimloop_capture.engines.weights import copy_weights, get_cache_directory

    copy_weights(directory, get_cache_directory())
    print_line(f"Verified the pose weights and copied them to {get_cache_directory()}.")
