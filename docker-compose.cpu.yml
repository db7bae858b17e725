# For a host with no GPU:
#   docker compose -f docker-compose.yml -f docker-compose.cpu.yml up --build --detach
services:
  worker:
    deploy: !reset null
    environment:
      SHIFTPROOF_DEVICE: cpu
