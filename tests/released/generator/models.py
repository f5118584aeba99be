"""Trains one model per recipe and one EMG model per decoder, on simulated recordings."""

from stimloop.simulator.options import Options
from stimloop.training.demo import make_cohort
from stimloop_core.exercises.exercise import load_exercise
from stimloop_core.settings import load_settings
from stimloop_core.station.setup import Setup
from tests.released.generator.streams import ALTERNATING_FAULTS, write_emg_stream
from tests.released.processes import run_command


def train_models(work_directory):
    """Writes the models to `work_directory`/models. Paths are relative, as models store them."""
    (work_directory / "models").mkdir()
    setup = Setup(
        station="offline", session="offline", exercise=load_exercise("tango-backward-step")
    )
    options = Options(seconds=24, **ALTERNATING_FAULTS)
    make_cohort(work_directory / "cohort", setup, load_settings(), print, 5, options)
    calibration = [("fist", 3, 1), ("open", 3, 1)] * 2
    write_emg_stream(work_directory / "calibration.csv.gz", calibration, seed=0)
    commands = [
        f"train cohort --recipe {recipe} --false-pulse-rate 0.2 --name {recipe}-recipe "
        f"--out models/{recipe}-recipe.json --report report.html"
        for recipe in ("stimloop", "paper")
    ] + [
        f"emg train calibration.csv.gz --decoder {decoder} --mains 50 "
        f"--out models/emg-{decoder}.json"
        for decoder in ("covariance", "hmm", "bayes")
    ]
    for command in commands:
        run_command(work_directory / "training-home", *command.split(), cwd=work_directory)
