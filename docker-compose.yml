# shiftproof on a host with NVIDIA GPUs:  docker compose up --build --detach
# For a host with none, add docker-compose.cpu.yml. See docs/how-to/deployment.md.
name: shiftproof

x-environment: &environment
  SHIFTPROOF_DATABASE_URL: postgresql://shiftproof@postgres:5432/shiftproof
  # Outside the URL, so that it may hold any character.
  PGPASSWORD: &password ${POSTGRES_PASSWORD:-shiftproof}
  SHIFTPROOF_BROKER_URL: redis://redis:6379/0
  SHIFTPROOF_ARTIFACTS_URL: ${SHIFTPROOF_ARTIFACTS_URL:-/artifacts}
  SHIFTPROOF_COMPOSE: "1" # so that a message names the commands that work here
  SHIFTPROOF_DATA: /data
  SHIFTPROOF_HOME: /state
  SHIFTPROOF_LEASE_SECONDS: ${SHIFTPROOF_LEASE_SECONDS:-60}
  SHIFTPROOF_CHECKPOINT_SECONDS: ${SHIFTPROOF_CHECKPOINT_SECONDS:-60}
  SHIFTPROOF_STALL_SECONDS: ${SHIFTPROOF_STALL_SECONDS:-1800}
  SHIFTPROOF_RUNS_PER_DEVICE: ${SHIFTPROOF_RUNS_PER_DEVICE:-1}
  SHIFTPROOF_MAX_UPLOAD: ${SHIFTPROOF_MAX_UPLOAD:-10GB}
  SHIFTPROOF_LOG_FORMAT: ${SHIFTPROOF_LOG_FORMAT:-json}
  NO_PROXY: localhost,127.0.0.1,api,postgres,redis,${NO_PROXY:-${no_proxy:-}}

x-build: &build
  context: .
  args: [HTTP_PROXY, HTTPS_PROXY, NO_PROXY, http_proxy, https_proxy, no_proxy]

x-lasting: &lasting
  restart: unless-stopped
  logging:
    driver: local # rotates, unlike the default

x-after-migration: &after-migration
  migrate: { condition: service_completed_successfully }
  redis: { condition: service_healthy }

services:
  postgres:
    <<: *lasting
    image: postgres:18
    environment:
      POSTGRES_USER: shiftproof
      POSTGRES_PASSWORD: *password
      POSTGRES_DB: shiftproof
    shm_size: 256mb
    networks: [backend]
    volumes:
      - database:/var/lib/postgresql
    healthcheck:
      # Over TCP: while it sets itself up, the image runs a server on its socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, shiftproof]
      interval: 5s
      retries: 24

  redis:
    <<: *lasting
    image: redis:8
    # Messages only wake workers, so there is nothing to persist.
    command: [redis-server, --port, "6379", --save, "", --maxmemory-policy, noeviction]
    networks: [backend]
    healthcheck:
      test: [CMD, redis-cli, -p, "6379", ping]
      interval: 5s
      retries: 12

  migrate:
    build: { <<: *build, target: api }
    command: [shiftproof, migrate]
    environment: *environment
    restart: "no"
    networks: [backend]
    depends_on:
      postgres: { condition: service_healthy }

  api:
    <<: *lasting
    build: { <<: *build, target: api }
    # Nobody is let in until:  docker compose exec api shiftproof token create NAME
    command: [shiftproof, api, --host, 0.0.0.0, --port, "8000", --require-token]
    env_file: docker-compose.passed.env
    environment: *environment
    init: true
    depends_on: *after-migration
    networks: [default, backend]
    ports:
      - ${SHIFTPROOF_BIND:-127.0.0.1}:${SHIFTPROOF_PORT:-8000}:8000
    volumes:
      - ${SHIFTPROOF_DATA:-datasets}:/data
      - artifacts:/artifacts
      - uploads:/state # where an archive is unpacked and checked
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import httpx; httpx.get("http://127.0.0.1:8000/readyz", trust_env=False).raise_for_status()
      interval: 10s
      timeout: 10s
      start_period: 20s

  worker:
    <<: *lasting
    build: { <<: *build, target: worker }
    command: [shiftproof, worker, --heartbeat-file, /tmp/heartbeat]
    env_file: docker-compose.passed.env
    environment:
      <<: *environment
      # Without its GPUs it exits and is restarted, rather than go on slowly on the CPU.
      SHIFTPROOF_DEVICE: cuda
      CUDA_VISIBLE_DEVICES:
    init: true
    depends_on: *after-migration
    networks: [default, backend]
    # Loader processes hand batches over through shared memory, and the default is 64 MB.
    shm_size: 8gb
    stop_grace_period: 60s # a run has 45 s to write its checkpoint
    volumes:
      - ${SHIFTPROOF_DATA:-datasets}:/data:ro
      - artifacts:/artifacts
      - cache:/state
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              # The worker runs a process on each.
              count: all
              capabilities: [gpu]
    healthcheck:
      test: [CMD-SHELL, "find /tmp/heartbeat -mmin -1 | grep -q ."]
      interval: 15s
      start_period: 30s

networks:
  # The host has no address on it. On an ordinary network, any of its users could reach Postgres.
  backend:
    internal: true
    driver_opts:
      com.docker.network.bridge.inhibit_ipv4: "true"

volumes:
  artifacts:
  cache:
  database:
  datasets:
  uploads:
