# A project on top of Tarry. From the repository's root:
#   docker build --file deploy/project.Dockerfile --tag my-agents:1 PROJECT_DIR
ARG TARRY_IMAGE=tarry:local
FROM ${TARRY_IMAGE}

USER root
COPY . /project
RUN if [ -f /project/requirements.txt ]; then pip install --no-cache-dir --requirement /project/requirements.txt; fi
USER 10001

# This fails the build on a mistake in an agent. Remove it if your agents need secrets or servers to load.
RUN tarry check /project
CMD ["tarry", "worker", "/project"]
