# The image that DriftRefresh runs.
FROM python:3.13-slim AS build
COPY pyproject.toml README.md LICENSE /source/
COPY components /source/components
RUN python -m venv /opt/podfence && /opt/podfence/bin/pip install --no-cache-dir /source

FROM python:3.13-slim
COPY --from=build /opt/podfence /opt/podfence
ENV PATH=/opt/podfence/bin:$PATH PYTHONDONTWRITEBYTECODE=1
USER 65532:65532
ENTRYPOINT ["podfence"]
CMD ["drift", "watch", "--listen=:8080"]
