#!/bin/sh
# Regenerates constraints.txt from pyproject.toml, then checks that the pinned versions have wheels
# for every supported Python and platform. Existing pins stay unless the arguments, which go to
# `uv pip compile`, say otherwise: --upgrade, or --upgrade-package NAME.
set -eu
cd "$(dirname "$0")/.."
PATH=$PWD/.venv/bin:$PATH # The dev extra installs uv.
export MACOSX_DEPLOYMENT_TARGET=14.0

# uv overlooks that backports-strenum 1.3 excludes Python 3.11, and pip would refuse it.
echo "backports-strenum<1.3" | uv pip compile pyproject.toml --constraints - \
  --extra dev --extra lsl --universal --python-version 3.11 \
  --quiet --no-annotate --custom-compile-command deploy/pin.sh --output-file constraints.txt "$@"

for python in 3.11 3.12 3.13 3.14; do
  for platform in x86_64-manylinux_2_36 aarch64-manylinux_2_36 x86_64-pc-windows-msvc \
    aarch64-apple-darwin; do
    echo "Python $python, $platform"
    uv pip compile pyproject.toml --constraints constraints.txt --only-binary :all: \
      --python-version "$python" --python-platform "$platform" --quiet >/dev/null
  done
done
