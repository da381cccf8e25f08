# From the repository's root:  docker build -f docker/Dockerfile -t guidecap .

# SPICE needs the JavaScript engine that Java 15 removed.
FROM eclipse-temurin:8-jre-jammy AS java

# torch's wheels bring CUDA, cuDNN and NCCL. The host gives only its driver.
FROM python:3.11-slim-bookworm

# torch.compile needs a compiler, and without the verbs NCCL falls back from InfiniBand to sockets.
# Debian withdraws old package versions, so they cannot be pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ ibverbs-providers libibverbs1 \
    && rm -rf /var/lib/apt/lists/*

COPY --from=java /opt/java/openjdk /opt/java/openjdk
ENV PATH=/opt/java/openjdk/bin:$PATH \
    GUIDECAP_SPICE=/opt/spice \
    PYTHONNOUSERSITE=1 \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

COPY docker/fetch_spice.py /opt/guidecap/
RUN python /opt/guidecap/fetch_spice.py /opt/spice

# torch is most of the image, so it has a layer that a change to the source leaves alone.
COPY constraints.txt /opt/guidecap/
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --constraint /opt/guidecap/constraints.txt torch

# hadolint ignore=DL3013
RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/constraints.txt "/source[clip,hdf5,parquet,peft,transformers]" \
    && pip check \
    && java -version \
    && guidecap --help

# Any user may write to this home, and USER names them, so that `docker run --user "$(id -u)"` works too.
RUN useradd --no-log-init --create-home --uid 1000 guidecap \
    && install -d -m 1777 /home/guidecap /workspace
ENV HOME=/home/guidecap USER=guidecap
USER 1000
WORKDIR /workspace
ENTRYPOINT ["guidecap"]
CMD ["--help"]
