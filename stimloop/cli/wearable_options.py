"""The options that describe a wearable sensor, for each command that can take one."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Option

_OPTIONS = {
    "height_m": (float, "--height", "M", "The patient's height; 1.70 by default."),
    "gesture": (str, "--gesture", "NAME", "The gesture to hold, as the model names it."),
    "rate_hz": (float, "--rate", "HZ", "Samples a second. Overrules a file's times."),
    "time_unit": (str, "--time-unit", "s|ms|us|ns", "Of a file's times, or a line's first number."),
    "acc_unit": (str, "--acc-unit", "m/s2|g|mg", "Of the accelerometer."),
    "gyro_unit": (str, "--gyro-unit", "rad/s|deg/s", "Of the gyroscope."),
    "channels": (str, "--channels", "A,B,…", "The columns or channels to use."),
    "baud": (int, "--baud", "N", "Of a serial port; 115200 by default."),
}


def add_wearable_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the command's `wearable` parameter by these options, and build it from them."""

    @wraps(command)
    def call_with_wearable(**arguments: Any) -> None:
        from stimloop.live.wearables import Wearable

        wearable = Wearable(**{name: arguments.pop(name) for name in _OPTIONS})
        command(wearable=wearable, **arguments)

    parameters = [p for p in inspect.signature(command).parameters.values() if p.name != "wearable"]
    for name, (value_type, flag, metavar, help_text) in _OPTIONS.items():
        panel = None if name == "height_m" else "Wearable sensors"  # A camera uses the height too.
        option = Option(flag, metavar=metavar, help=help_text, rich_help_panel=panel)
        hint = Annotated[value_type | None, option]  # type: ignore[valid-type]
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)
        )
    vars(call_with_wearable)["__signature__"] = inspect.Signature(parameters)
    call_with_wearable.__annotations__ = {
        parameter.name: parameter.annotation for parameter in parameters
    }
    return call_with_wearable
