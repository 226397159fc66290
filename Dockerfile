FROM python:3.11-slim-bookworm AS build
WORKDIR /source
RUN python -m venv /opt/gpu-portal
COPY requirements/run.txt requirements/
RUN /opt/gpu-portal/bin/pip install --no-cache-dir --no-deps --require-hashes -r requirements/run.txt
COPY . .
RUN /opt/gpu-portal/bin/pip install --no-cache-dir --no-deps --no-build-isolation .

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --no-create-home portal && install -d -o portal -m 700 /var/lib/gpu-portal
COPY --from=build /opt/gpu-portal /opt/gpu-portal
ENV PATH=/opt/gpu-portal/bin:$PATH PORTAL_DATA_DIR=/var/lib/gpu-portal PYTHONUNBUFFERED=1
USER 10001
WORKDIR /var/lib/gpu-portal
EXPOSE 8000
CMD ["gpu-portal", "serve", "--host", "0.0.0.0"]
