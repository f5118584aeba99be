"""`python on_rig.py SOCKET ARGUMENTS`: `stimloop ARGUMENTS`, with a rig's link for Bluetooth."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[2])

    from harness.relay import radio
    from stimloop.cli import main

    radio.install_backends(sys.argv.pop(1))
    main()
