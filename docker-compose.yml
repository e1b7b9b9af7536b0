# docs/operations.md says what to put in .env.

x-fleet: &fleet
  ULPWATCH_DATABASE_URL: postgresql://ulpwatch:${POSTGRES_PASSWORD:?set it in .env}@postgres/ulpwatch
  ULPWATCH_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis/0
  ULPWATCH_GITHUB_URL: ${ULPWATCH_GITHUB_URL:-}
  ULPWATCH_GITHUB_TOKEN: ${ULPWATCH_GITHUB_TOKEN:-}

x-worker: &worker
  restart: unless-stopped
  init: true
  environment:
    <<: *fleet
    ULPWATCH_SANDBOX: required
  # Docker's default profiles forbid the namespaces and mounts that bubblewrap makes.
  security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]
  shm_size: 2gb
  depends_on:
    server: {condition: service_healthy}
  healthcheck:
    test: [CMD, ulpwatch, worker, --health]
    interval: 30s
    timeout: 20s
    start_period: 60s

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: ulpwatch
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, ulpwatch]
      interval: 5s
      retries: 12

  # It holds only wake-up calls, so it needs no volume.
  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
      retries: 12

  server:
    build: .
    restart: unless-stopped
    command: [serve, --host, 0.0.0.0]
    environment:
      <<: *fleet
      ULPWATCH_ADMIN_TOKEN: ${ULPWATCH_ADMIN_TOKEN:?set it in .env}
      ULPWATCH_PUBLIC_URL: ${ULPWATCH_PUBLIC_URL:-}
      ULPWATCH_GITHUB_WEBHOOK_SECRET: ${ULPWATCH_GITHUB_WEBHOOK_SECRET:-}
    ports: ["127.0.0.1:8000:8000"]
    volumes: [server:/data]
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 10s
      start_period: 60s

  worker:
    <<: *worker
    build: .
    command: [worker]
    volumes: [worker:/data]

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build:
      context: .
      args:
        BASE: nvidia/cuda:13.0.1-devel-ubuntu24.04
        TORCH_INDEX: https://download.pytorch.org/whl/cu130
    command: [worker, --pool, gpu]
    # NVIDIA's runtime mounts over a part of /proc. The kernel then gives the sandbox a /proc of its
    # own only if a whole one is mounted too. This one lies where the worker's user cannot go.
    volumes: [gpu-worker:/data, whole-proc:/root/proc]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

volumes:
  postgres:
  server:
  worker:
  gpu-worker:
  whole-proc:
    driver_opts: {type: proc, device: proc}
