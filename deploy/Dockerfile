# From the repository's root:
#   docker build -f deploy/Dockerfile -t simlab .
#   docker build -f deploy/Dockerfile -t simlab:cuda --target cuda .
FROM python:3.15-slim AS base
ENV PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/src/requirements.lock PYTHONUNBUFFERED=1
ENV SIMLAB_CHECKPOINTS=/data/checkpoints
RUN useradd --uid 1000 --create-home simlab && install -d -o simlab -g simlab /data /keys
COPY pyproject.toml requirements.lock README.md LICENSE /src/
COPY simlab /src/simlab
# The constraints above pin every version.
# hadolint ignore=DL3013
RUN pip install "/src[ant,av,cluster,mne,service,spss,xdf]"
WORKDIR /data
VOLUME /data
ENTRYPOINT ["simlab"]
CMD ["--help"]

# JAX's wheels bring the CUDA libraries. The host gives the driver, through NVIDIA's container toolkit.
FROM base AS cuda
COPY deploy/cuda.lock /src/
# hadolint ignore=DL3013
RUN pip install --constraint /src/cuda.lock "/src[cuda]"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000

FROM base AS cpu
USER 1000
