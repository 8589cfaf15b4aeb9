# Redis, a retrain every night, and the service. Put your logs in shop/logs, and any settings in shop/recoflow.toml.
#
#   export RECOFLOW_API_KEY=$(openssl rand -hex 32) RECOFLOW_ADMIN_KEY=$(openssl rand -hex 32)
#   docker compose run --rm schedule run logs    # the first lists
#   docker compose up --detach                   # the dashboard is at http://127.0.0.1:8080

name: recoflow

x-recoflow: &recoflow
  build: .
  working_dir: /shop
  volumes:
    # The container's user, 65532, must be able to read this folder.
    - ./shop:/shop:ro
    - data:/data
  depends_on:
    redis:
      condition: service_healthy
  restart: unless-stopped
  stop_grace_period: 30s

x-environment: &environment
  RECOFLOW_DIR: /data
  RECOFLOW_STORE: redis://redis:6379

services:
  redis:
    image: redis:7.4
    # Lists must never be evicted. No port is published, since this server has no password.
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      retries: 150
    restart: unless-stopped

  schedule:
    <<: *recoflow
    command: [schedule, logs, --cron, "${RECOFLOW_CRON:-0 3 * * *}"]
    environment: *environment

  serve:
    <<: *recoflow
    command: [serve, --listen, "0.0.0.0:8080"]
    environment:
      <<: *environment
      RECOFLOW_API_KEY: ${RECOFLOW_API_KEY:?set it to a long random key}
      RECOFLOW_ADMIN_KEY: ${RECOFLOW_ADMIN_KEY:?set it to another}
    ports:
      - 127.0.0.1:8080:8080

volumes:
  data:
  redis:
