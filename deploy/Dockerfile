# One image for every stimloop container, on amd64 and arm64. It needs no network once built.

FROM python:3.11.14-slim-bookworm AS build
ENV PATH=/opt/stimloop/bin:$PATH XDG_CACHE_HOME=/opt/cache PIP_NO_CACHE_DIR=1
# The dependencies have their own layer, which a change to the source does not rebuild.
COPY constraints.txt /constraints.txt
COPY pyproject.toml /pyproject.toml
RUN python3 -c "import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)['project']['dependencies'], sep='\n')" \
      < /pyproject.toml > /requirements.txt \
 && python3 -m venv /opt/stimloop \
 && pip install --only-binary :all: --constraint /constraints.txt --requirement /requirements.txt
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheel /source \
 && pip install --only-binary :all: --constraint /constraints.txt /wheel/*.whl
# Opening the engine fetches the pose weights, checks their hashes and caches the optimized network.
RUN python3 -c "from stimloop_capture.engines import open_engine; open_engine('litert', None)" \
 && chmod -R a+rX /opt/cache

FROM python:3.11.14-slim-bookworm
COPY --from=build /opt /opt
# A new volume takes the owner of the folder that it is first mounted on.
RUN mkdir /secrets && cd /secrets \
 && install -d -o 10001 -g 10001 -m 750 /data /files vault mosquitto redis prometheus grafana \
      capture features classifier trigger dashboard demo
# Idle library threads spin, and an edge box has no core to spare.
ENV PATH=/opt/stimloop/bin:$PATH XDG_CACHE_HOME=/opt/cache HOME=/tmp STIMLOOP_HOME=/data \
    PYTHONUTF8=1 PYTHONUNBUFFERED=1 OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
USER 10001:10001
CMD ["stimloop", "--help"]
