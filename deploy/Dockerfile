# From the repository's root: docker build -f deploy/Dockerfile -t episoded .
FROM python:3.12-slim-bookworm AS build
WORKDIR /source
COPY . .
ENV UV_PROJECT_ENVIRONMENT=/opt/episoded
RUN python scripts/get_uv.py .tools/uv \
    && .tools/uv sync --frozen --no-dev --extra nats --extra rabbitmq --no-editable --no-cache --no-python-downloads

FROM python:3.12-slim-bookworm
COPY --from=build /opt/episoded /opt/episoded
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/episoded episoded
USER 10001:10001
WORKDIR /var/lib/episoded
# Listening beyond loopback needs EPISODED_TOKEN.
ENV PATH=/opt/episoded/bin:$PATH EPISODED_HOST=0.0.0.0 EPISODED_DATA_DIR=/var/lib/episoded
VOLUME /var/lib/episoded
EXPOSE 8642
HEALTHCHECK --start-period=60s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8642/readyz', timeout=10)"]
ENTRYPOINT ["episoded"]
CMD ["serve"]
