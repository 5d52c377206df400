# Two images: `broker`, and `node` for everything else. BASE is any Debian 12 or newer.
ARG BASE=debian:bookworm-slim


FROM ${BASE} AS broker
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends mosquitto mosquitto-clients \
    && rm -rf /var/lib/apt/lists/*
COPY docker/broker.sh /usr/local/bin/broker
COPY docker/list-local-networks.sh /usr/local/bin/list-local-networks
# sed removes the CRLF line endings of a Windows checkout.
RUN cd /usr/local/bin && sed -i 's/\r$//' broker list-local-networks && chmod 755 broker list-local-networks \
    && ln -sf /tmp/hosts.deny /etc/hosts.deny
ENV XDG_CONFIG_HOME=/tmp
USER mosquitto
CMD ["broker"]


FROM ${BASE} AS python
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/venv \
    && useradd --uid 10001 --no-create-home --home-dir /tmp lossyloop
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1 MPLCONFIGDIR=/tmp/matplotlib
WORKDIR /tmp
CMD ["lossyloop", "--help"]


# A separate stage, so that the dependencies are reinstalled only when their list changes.
FROM python AS project
COPY . /source
RUN pip install --no-cache-dir --no-deps --root /project /source \
    && for name in dashboard list-local-networks participant; do \
        sed 's/\r$//' /source/docker/$name.sh | install -D /dev/stdin /project/usr/local/bin/$name; \
    done \
    && python -c 'import tomllib; p = tomllib.load(open("/source/pyproject.toml", "rb")); \
print(*p["project"]["dependencies"], sep="\n")' > /requirements.txt


FROM python AS node
COPY --from=project /requirements.txt /opt/
RUN pip install --no-cache-dir -r /opt/requirements.txt
COPY --from=project /project /
USER lossyloop
