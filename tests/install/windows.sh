#!/usr/bin/env bash
# Installs stimloop's wheel into a Windows Python under Wine, and runs the main job with it.
# Needs x86-64 Debian and micromamba. As root, it installs the Debian packages that are missing.
# The Windows Python, its libraries and the Wine prefix are cached outside the checkout.
# Set WINEDEBUG=fixme-all to see the errors of Wine itself, such as its lack of a display.
set -euo pipefail

checkout=$(cd "$(dirname "$0")/../.." && pwd)
cache=${WINDOWS_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/stimloop-windows-test}
python_version=3.11  # Python 3.12 needs functions that Wine 8 lacks.
python_directory=$cache/python
uv=$cache/tools/bin/uv

export WINEPREFIX=$cache/wine WINEARCH=win64 WINEDEBUG=${WINEDEBUG:--all}
# NumPy needs functions of Microsoft's C runtime that Wine's lacks. Mono and Gecko are not needed.
export WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml,winemenubuilder.exe="
unset PYTHONPATH PYTHONHOME PYTHONDONTWRITEBYTECODE

exit_with_error() {
  echo "Error: $*" >&2
  exit 2
}

install_debian_packages() {
  local packages=(wine wine64 gcc-mingw-w64-x86-64-win32 python3-venv)
  if command -v wine >/dev/null && command -v x86_64-w64-mingw32-gcc >/dev/null &&
    python3 -c 'import ensurepip' 2>/dev/null; then
    return
  fi
  [ "$(id -u)" = 0 ] || exit_with_error "run: sudo apt-get install ${packages[*]}"
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${packages[@]}"
}

create_environment() {
  command -v micromamba >/dev/null ||
    exit_with_error "micromamba is not on PATH; it installs conda-forge's Windows Python."
  rm -rf "$python_directory" "$WINEPREFIX" "$cache/tools"
  python3 -m venv "$cache/tools"
  "$cache/tools/bin/pip" install --quiet uv
  micromamba create --yes --quiet --root-prefix "$cache/mamba" --prefix "$python_directory" \
    --platform win-64 --override-channels --channel conda-forge "python=$python_version"
  wine winecfg -v win10
  x86_64-w64-mingw32-gcc -shared -o "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll" \
    "$checkout/tests/install/bcryptprimitives.c" -ladvapi32
}

install_wheel() {
  rm -rf "$cache/dist"
  "$uv" build --quiet --wheel --out-dir "$cache/dist" "$checkout"
  "$uv" pip install --quiet --python "$cache/tools/bin/python" --reinstall-package stimloop \
    --target "$python_directory/Lib/site-packages" --constraints "$checkout/constraints.txt" \
    --python-platform x86_64-pc-windows-msvc --python-version "$python_version" "$cache"/dist/*.whl
}

install_debian_packages
mkdir -p "$cache"
trap 'wineserver --kill || true' EXIT  # Only the processes of WINEPREFIX.
fingerprint=$(cat "$checkout"/tests/install/{windows.sh,bcryptprimitives.c} | sha256sum)
if [ "$fingerprint" != "$(cat "$cache/fingerprint" 2>/dev/null)" ]; then
  create_environment
  echo "$fingerprint" >"$cache/fingerprint"
fi
install_wheel

cd "$checkout"
wine "$python_directory/python.exe" -P tests/install/windows_checks.py </dev/null 2>&1 | cat
python3 -m tests.install.main_job --min-pulses 3 -- \
  wine "$python_directory/python.exe" -m stimloop 2> >(cat >&2)
