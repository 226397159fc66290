# A campus on one machine. `gpu-portal init` writes ./config first: see docs/install.md.
name: gpu-portal

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}

x-portal: &portal
  <<: *service
  build: .
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  env_file: [deploy/paths.env, config/portal.env]
  networks: [front, back]
  secrets:
    - {source: secret_key, target: /etc/gpu-portal/secrets/secret_key}
    - {source: database_url, target: /etc/gpu-portal/secrets/database_url}
    - {source: broker_url, target: /etc/gpu-portal/secrets/broker_url}
    - {source: email_url, target: /etc/gpu-portal/secrets/email_url}
    - {source: metrics_token, target: /etc/gpu-portal/secrets/metrics_token}
  # Whichever starts first migrates the database, under a lock in this shared volume.
  volumes:
    - &data data:/var/lib/gpu-portal
    - &site ./config/site:/etc/gpu-portal/site:ro
  depends_on:
    database: {condition: service_healthy}
    broker: {condition: service_healthy}
  # A cluster is polled only if both the schedule and a worker are running.
  healthcheck:
    test: [CMD, gpu-portal, doctor, --only, worker]
    interval: 2m
    timeout: 1m
    start_period: 2m

services:
  proxy:
    <<: *service
    image: nginxinc/nginx-unprivileged:1.28-alpine
    cap_drop: [ALL]
    ports: ["80:8080", "443:8443"]
    networks: [front]
    env_file: [config/portal.env]
    environment:
      PORTAL_HTTP_PORT: "8080"
      PORTAL_HTTPS_PORT: "8443"
      PORTAL_UPSTREAM: web:8000
    volumes:
      - ./deploy/nginx.conf.template:/etc/nginx/templates/default.conf.template:ro
      - ./config/tls:/etc/gpu-portal/tls:ro
    depends_on:
      web: {condition: service_healthy, restart: true}
    healthcheck:
      test: [CMD, wget, -qO-, "http://127.0.0.1:8080/healthz"]
      start_period: 30s

  web:
    <<: *portal
    command: [gpu-portal, serve, --host, 0.0.0.0, --port, "8000", --processes, "2"]
    environment:
      FORWARDED_ALLOW_IPS: "*"  # Its port is not published, so only the proxy comes in.
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz', timeout=20)"]
      start_period: 2m

  # The only one that can read the certificate authority's key and Slurm's JWT key.
  worker:
    <<: *portal
    command: [gpu-portal, worker, --no-beat]
    stop_grace_period: 1m
    volumes: [*data, *site, "./config/keys:/etc/gpu-portal/keys:ro"]

  beat:
    <<: *portal
    command: [gpu-portal, beat]
    networks: [back]

  database:
    <<: *service
    image: postgres:15-bookworm
    user: postgres
    command: [postgres, -c, max_connections=200]
    shm_size: 256m
    networks: [back]
    environment:
      POSTGRES_USER: portal
      POSTGRES_PASSWORD_FILE: /run/secrets/database_password
    secrets: [database_password]
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, portal]
      interval: 5s
      start_period: 1m

  # It keeps nothing: the database holds all work.
  broker:
    <<: *service
    image: redis:7-bookworm
    user: redis
    command: [redis-server, /run/secrets/broker_config, --save, ""]
    networks: [back]
    secrets: [broker_config]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q NOAUTH"]
      interval: 5s

networks:
  front:
  back: {internal: true}

volumes:
  data:
  database:

secrets:
  secret_key: {file: config/secrets/secret_key}
  database_url: {file: config/secrets/database_url}
  database_password: {file: config/secrets/database_password}
  broker_url: {file: config/secrets/broker_url}
  broker_config: {file: config/secrets/broker_config}
  email_url: {file: config/secrets/email_url}
  metrics_token: {file: config/secrets/metrics_token}
