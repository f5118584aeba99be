"""`stimloop dose`."""

import time
from typing import Annotated

from typer import Argument, Option

from stimloop.cli import options
from stimloop.cli.output import print_json, print_line


def show_dose(
    patient: Annotated[str, Argument(metavar="CODE", help="A patient's code.")] = "anonymous",
    confirm_dates: Annotated[
        bool, Option("--confirm-dates", help="The date and age that this command shows are right.")
    ] = False,
    redis: options.Redis = None,
    by: options.Operator = None,
    as_json: options.AsJson = False,
) -> None:
    """The pulses that count toward a patient's limit for 24 hours."""
    from stimloop_clinic.context import open_clinic
    from stimloop_clinic.dose import confirm_dose_dates, get_dose_summary
    from stimloop_clinic.lookup import require_patient_code
    from stimloop_core.settings import load_settings

    with open_clinic(load_settings(redis=redis)) as context:
        code = require_patient_code(context.record, patient)
        if confirm_dates:
            summary = confirm_dose_dates(context, code, options.get_operator_name(by))
        else:
            summary = get_dose_summary(context, code)
    if as_json:
        print_json({"patient": code, **summary.model_dump()})
        return
    print_line(f"Pulses that count toward the limit of {code} for 24 hours: {summary.pulse_count}.")
    if summary.unconfirmed_date is not None:
        date = time.strftime("%d %b %Y, %H:%M", time.localtime(summary.unconfirmed_date))
        print_line(
            f"By the computer's date, {summary.unconfirmed_count} of them are older: the last was "
            f"on {date}, {summary.unconfirmed_age_h:.0f} hours ago. If both are right, run "
            f"`stimloop dose {code} --confirm-dates`."
        )
