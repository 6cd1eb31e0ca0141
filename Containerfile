FROM debian:13-slim AS python
RUN apt-get update && apt-get install --yes --no-install-recommends \
        ca-certificates curl python3 redis-server && rm -rf /var/lib/apt/lists/*

FROM python AS build
RUN apt-get update && apt-get install --yes --no-install-recommends python3-venv
WORKDIR /source
COPY LICENSE README.md pyproject.toml requirements-dev.txt ./
COPY config config
COPY systemd systemd
COPY nbfilter nbfilter
RUN python3 -m venv /opt/nbfilter && \
    /opt/nbfilter/bin/pip install --no-cache-dir --constraint requirements-dev.txt .

FROM python
COPY --from=build /opt/nbfilter /opt/nbfilter
RUN useradd --uid 10027 --home-dir /var/lib/nbfilter nbfilter && \
    install -d -m 700 -o nbfilter -g nbfilter /var/lib/nbfilter
USER nbfilter
ENV PATH=/opt/nbfilter/bin:/usr/bin \
    NBFILTER_DATA_DIR=/var/lib/nbfilter \
    NBFILTER_MILTER=0.0.0.0:10027 \
    NBFILTER_HTTP=0.0.0.0:8725
VOLUME /var/lib/nbfilter
EXPOSE 10027 8725
ENTRYPOINT ["nbfilter"]
CMD ["serve"]
