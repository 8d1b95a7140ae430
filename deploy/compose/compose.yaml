# One NATS server and one replica, on this machine's loopback. It needs ACKGATE_TOKEN.
name: ackgate

services:
  nats:
    image: nats:2.15
    command: [--jetstream, --store_dir, /data]
    volumes:
      - nats:/data
    restart: unless-stopped

  ackgate:
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    environment:
      ACKGATE_TOKEN: ${ACKGATE_TOKEN:?set it to a long random secret}
    volumes:
      - ./ackgate.toml:/etc/ackgate/ackgate.toml:ro
    ports:
      - 127.0.0.1:7420:7420
      - 127.0.0.1:7421:7421
    depends_on: [nats]
    read_only: true
    cap_drop: [ALL]
    # More than `shutdown_grace`.
    stop_grace_period: 30s
    restart: unless-stopped

volumes:
  nats:
