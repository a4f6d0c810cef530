# The image of every pod in raycluster.yaml. In the clone:
#   docker build --file deployments/kubernetes/Dockerfile --tag registry.example.com/benchloom:0.3.0 .
# It needs no CUDA base: torch's wheel brings CUDA and NCCL, and the container runtime brings the driver.
FROM python:3.11-slim-bookworm

# torch.compile needs the compiler, and NCCL needs the verbs libraries to use InfiniBand or RoCE.
# KubeRay 1.5 probes a pod by running wget in it, which Python's slim image lacks.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ ibverbs-providers libibverbs1 wget \
    && rm -rf /var/lib/apt/lists/*

# torch is most of the image. In a layer of its own, it is not pushed again when the code changes.
WORKDIR /opt/benchloom
COPY constraints.txt ./
RUN pip install --no-cache-dir --constraint constraints.txt torch

COPY pyproject.toml README.md LICENSE ./
COPY src src
COPY flows flows
COPY tasks tasks
COPY sql sql
COPY deployments deployments
RUN pip install --no-cache-dir --constraint constraints.txt .

# Without this file, Ray's head asks the cloud metadata addresses who its provider is.
RUN useradd --create-home --uid 1000 benchloom \
    && echo '{}' > /home/benchloom/ray_bootstrap_config.yaml
USER 1000
WORKDIR /home/benchloom

# A head can post a report even with statistics off, unless it has no address for it.
ENV DO_NOT_TRACK=1 RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=none
# By default a trial would give way to every other process.
ENV RAY_worker_niceness=0
# Some providers mount the driver here.
ENV PATH=$PATH:/usr/local/nvidia/bin LD_LIBRARY_PATH=/usr/local/nvidia/lib64
