ARG BASE=python:3.11-slim

FROM $BASE AS build
WORKDIR /source
COPY pyproject.toml requirements.lock README.md ./
COPY src src
RUN python -m venv /opt/kubestow && /opt/kubestow/bin/pip install --no-cache-dir --constraint requirements.lock .

FROM $BASE
COPY --from=build /opt/kubestow /opt/kubestow
ENV PATH=/opt/kubestow/bin:$PATH
USER 65532:65532
ENTRYPOINT ["kubestow"]
