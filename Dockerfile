# Two images: `--target api`, which has no torch, and `--target worker`.

FROM python:3.11-slim AS wheel
WORKDIR /source
COPY . .
RUN pip wheel --no-deps --wheel-dir /wheel .

FROM python:3.11-slim AS base
ENV PIP_NO_CACHE_DIR=1 \
    PIP_ROOT_USER_ACTION=ignore \
    PYTHONUNBUFFERED=1 \
    SHIFTPROOF_HOME=/state \
    SHIFTPROOF_DATA=/data \
    HF_HOME=/state/cache/huggingface
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --create-home shiftproof \
    && install --directory --owner shiftproof /state /data /artifacts
COPY requirements/api.lock /requirements/
RUN pip install --require-hashes --requirement /requirements/api.lock

FROM base AS api
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install --no-deps /wheel/*.whl
USER shiftproof
EXPOSE 8000
CMD ["shiftproof", "api", "--host", "0.0.0.0", "--port", "8000", "--require-token"]

# torch's wheels bring CUDA and cuDNN with them, and the container runtime brings the driver.
FROM base AS worker
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# torch.compile builds its launchers with it.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
COPY requirements/worker.lock /requirements/
RUN pip install --require-hashes --requirement /requirements/worker.lock
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install --no-deps /wheel/*.whl
USER shiftproof
CMD ["shiftproof", "worker"]
