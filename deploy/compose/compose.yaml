# PostgreSQL and two replicas on one host. See docs/how-to/deployment.md.
name: nodekeeper

x-replica: &replica
  # With no image name, Compose never looks for this image in a registry.
  build: ../..
  environment:
    NODEKEEPER_CONFIG: /etc/nodekeeper/config/nodekeeper.yaml
    NODEKEEPER_DATABASE_URL: postgresql://nodekeeper@postgres/nodekeeper
    NODEKEEPER_TOKEN: ${ADMIN_TOKEN:?set it to a long random admin token}
    # Kept out of the URL, where some characters would need escaping.
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a long random password}
  volumes:
    # The folder, since a mounted file would not follow an editor that replaces it.
    - ./config:/etc/nodekeeper/config:ro
  depends_on:
    postgres:
      condition: service_healthy
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 40s
  restart: unless-stopped
  logging:
    driver: local

services:
  replica-1:
    <<: *replica
    ports: ["127.0.0.1:8600:8600"]

  replica-2:
    <<: *replica
    ports: ["127.0.0.1:8601:8600"]

  postgres:
    image: postgres:15-bookworm
    environment:
      POSTGRES_USER: nodekeeper
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a long random password}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP: while it creates the database, a temporary server answers on the Unix socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, nodekeeper]
      interval: 5s
      start_period: 60s
    shm_size: 256mb
    restart: unless-stopped
    logging:
      driver: local

volumes:
  postgres:
