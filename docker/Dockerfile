# From the top of the checkout: docker build -f docker/Dockerfile -t pgsquehub .

FROM python:3.13-slim AS build
RUN python -m venv /opt/pgsquehub
WORKDIR /source
COPY . .
RUN /opt/pgsquehub/bin/pip install --no-cache-dir ".[dashboard,prometheus]"

FROM python:3.13-slim
RUN useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin pgsquehub
COPY --from=build /opt/pgsquehub /opt/pgsquehub
ENV PATH=/opt/pgsquehub/bin:$PATH \
    PYTHONUNBUFFERED=1
# APP is imported from here.
WORKDIR /app
# A number, so that Kubernetes can tell that it is not root.
USER 10001
# With no shell in between, SIGTERM reaches the worker.
ENTRYPOINT ["pgsquehub"]
CMD ["--help"]
