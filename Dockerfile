ARG PYTHON_IMAGE=python:3.11-slim-bookworm

FROM ${PYTHON_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY requirements.lock ./
RUN python -m venv /opt/nodekeeper \
    && /opt/nodekeeper/bin/pip install --no-deps --only-binary :all: --requirement requirements.lock
COPY . .
RUN /opt/nodekeeper/bin/pip install --no-deps --no-index --no-build-isolation . ./client \
    && /opt/nodekeeper/bin/pip check

FROM ${PYTHON_IMAGE}
# ssh and rsync send file_mounts. tini reaps what they leave behind, and passes signals on.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bash openssh-client rsync tini \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 nodekeeper \
    && useradd --uid 10001 --gid 10001 --create-home nodekeeper \
    && install --directory --owner 10001 --group 10001 --mode 0750 /data
COPY --from=build /opt/nodekeeper /opt/nodekeeper
COPY --from=build /src/deploy/healthcheck.py /opt/nodekeeper/healthcheck.py
ENV PATH=/opt/nodekeeper/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    NODEKEEPER_HOST=0.0.0.0 \
    NODEKEEPER_DATABASE_URL=sqlite:////data/nodekeeper.db
# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8600
HEALTHCHECK --interval=15s --timeout=10s --start-period=60s CMD ["python", "/opt/nodekeeper/healthcheck.py"]
ENTRYPOINT ["tini", "--", "nodekeeper"]
CMD ["serve"]
