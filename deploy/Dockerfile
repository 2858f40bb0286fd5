# From the repository's root: docker build -f deploy/Dockerfile -t wavesight .
# Keep this at the version in .python-version: some dependencies have no build for a later Python.
FROM python:3.14-slim
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir /source \
    && rm -r /source \
    && useradd --uid 1000 --groups dialout wavesight \
    && install -d -o wavesight -m 700 /state
USER wavesight
# Compiled kernels live in the volume, so that only the first start is slow.
ENV NUMBA_CACHE_DIR=/state/compiled
VOLUME /state
ENTRYPOINT ["wavesight"]
CMD ["monitor", "--config", "/config/home.toml", "--state", "/state"]
