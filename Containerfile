# Any image with a shell, libstdc++, and a `python` of 3.11 or later that can make virtual environments.
ARG BASE=python:3.11-slim

FROM $BASE AS build
# Optional dependencies to install, separated by commas.
ARG EXTRAS
ARG PIP_INDEX_URL
WORKDIR /source
COPY pyproject.toml requirements.lock README.md ./
COPY src src
# What is never loaded goes. The bytecode stays, because a read-only container would compile everything at each start.
RUN python -m venv /opt/kubestow && . /opt/kubestow/bin/activate \
    && pip install --no-cache-dir --constraint requirements.lock ".${EXTRAS:+[$EXTRAS]}" \
    && pip uninstall --yes pip setuptools \
    && cd /opt/kubestow/lib/python3*/site-packages \
    && find numpy \( -name tests -o -name include -o -name distutils -o -name '*.pyi' \) -prune -exec rm -r {} + \
    && for file in cel_expr_python/ext/*.so; do \
        name=${file##*/}; grep -rqw --include='*.py' "${name%%.*}" kubestow || rm "$file"; done \
    && python -c "import grpc, highspy, kubestow.engine.dra.cel.program" \
    && kubestow --version

FROM $BASE
COPY --from=build /opt/kubestow /opt/kubestow
ENV PATH=/opt/kubestow/bin:$PATH
USER 65532:65532
ENTRYPOINT ["kubestow"]
