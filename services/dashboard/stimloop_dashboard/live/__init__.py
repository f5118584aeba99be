"""The live state of each station, and the Arm, pulse and Stop commands."""
