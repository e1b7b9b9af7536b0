# One image for the server and its workers. For a GPU, BASE has to be a CUDA "devel" image, which
# has nvcc, and TORCH_INDEX the index of a torch for that CUDA.
ARG BASE=debian:12-slim
FROM ${BASE}

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
       bubblewrap ca-certificates ccache g++ git git-lfs make openssh-client openssl \
       python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*

ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PATH=/opt/venv/bin:$PATH
# Debian's own pip is too old for PyTorch's index: it would discard typing_extensions there.
RUN python3 -m venv /opt/venv \
    && pip install --no-cache-dir --upgrade pip \
    && pip install --no-cache-dir --index-url "${TORCH_INDEX}" torch==2.13.0

COPY . /tmp/ulpwatch
RUN pip install --no-cache-dir --constraint /tmp/ulpwatch/constraints.txt /tmp/ulpwatch \
    && rm -rf /tmp/ulpwatch \
    && useradd --create-home --uid 10001 ulpwatch \
    && install --directory --owner ulpwatch --mode 700 /data

USER ulpwatch
WORKDIR /data
ENV ULPWATCH_DATA=/data
ENTRYPOINT ["ulpwatch"]
