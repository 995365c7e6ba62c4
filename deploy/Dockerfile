# Tarry itself, with no project. From the repository's root:
#   docker build --file deploy/Dockerfile --tag tarry:local .
# project.Dockerfile adds a project to it.
ARG PYTHON=3.11

FROM python:${PYTHON}-slim AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY core core
COPY worker worker
COPY api api
RUN python -m venv /opt/tarry && /opt/tarry/bin/pip install --constraint constraints.txt .

FROM python:${PYTHON}-slim
RUN useradd --uid 10001 --user-group --create-home tarry
COPY --from=build /opt/tarry /opt/tarry
ENV PATH=/opt/tarry/bin:$PATH PYTHONUNBUFFERED=1 TARRY_LOG_FORMAT=json TARRY_HEALTH_FILE=/tmp/tarry-health
# A number, so that Kubernetes can tell that it is not root.
USER 10001
WORKDIR /home/tarry
EXPOSE 8400
CMD ["tarry", "--help"]
