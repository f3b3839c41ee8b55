# docker build --target workstation|site|server --tag NAME .
# Each runs as the user 10001, and keeps all that it stores in /var/lib/locum. That user must be
# able to read what is mounted. A workstation serves models/model.onnx with:
# docker run --user "$(id -u)" --volume "$PWD/models:/var/lib/locum" --env LOCUM_TOKEN \
#   --publish 8000:8000 NAME

FROM mambaorg/micromamba:2 AS micromamba

FROM python:3.11-slim-bookworm AS base
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/locum locum
ENV HOME=/var/lib/locum PATH=/opt/locum/bin:$PATH PYTHONUNBUFFERED=1
WORKDIR /var/lib/locum
ENTRYPOINT ["locum"]

FROM base AS with-torch
COPY --from=micromamba /bin/micromamba /usr/local/bin/
COPY . /src
RUN /src/install-cpu.sh /opt/locum '/src[dicom,federation]'

FROM base AS without-torch
COPY . /src
RUN python -m venv /opt/locum \
    && /opt/locum/bin/pip install --constraint /src/requirements.lock '/src[dicom,serve,volumes]'

FROM base AS workstation
COPY --from=without-torch /opt/locum /opt/locum
USER 10001
EXPOSE 8000 8001
CMD ["serve", "model.onnx", "--host", "0.0.0.0"]

FROM base AS server
RUN apt-get update \
    && apt-get install --yes --no-install-recommends nginx \
    && rm -rf /var/lib/apt/lists/*
COPY --from=with-torch /opt/locum /opt/locum
USER 10001
EXPOSE 8443
CMD ["server", "start"]

FROM base AS site
COPY --from=with-torch /opt/locum /opt/locum
USER 10001
CMD ["site", "start"]
