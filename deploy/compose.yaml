# The daemon, PostgreSQL and one Kafka broker. Set EPISODED_TOKEN and POSTGRES_PASSWORD, then:
#   docker compose -f deploy/compose.yaml up --build
services:
  episoded:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      EPISODED_TOKEN: ${EPISODED_TOKEN:?set a token for HTTP clients}
      EPISODED_DATABASE_URL: postgresql://episoded@postgres/episoded
      PGPASSWORD: ${POSTGRES_PASSWORD:?set a password for PostgreSQL}
      EPISODED_KAFKA__BOOTSTRAP_SERVERS: kafka:19092
      EPISODED_PUBLIC_URL: ${EPISODED_PUBLIC_URL:-http://localhost:8642}
      EPISODED_NOTIFY: ${EPISODED_NOTIFY:-}
      EPISODED_RETAIN: ${EPISODED_RETAIN:-}
      EPISODED_DATABASE_CAPACITY: ${EPISODED_DATABASE_CAPACITY:-}
    ports: ["127.0.0.1:8642:8642"]
    # `archive` and `backup` can write only here, and an unnamed volume would not outlive `down`.
    volumes: ["files:/var/lib/episoded"]
    depends_on:
      postgres: { condition: service_healthy }
      kafka: { condition: service_started }
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s
    restart: unless-stopped

  postgres:
    image: postgres:17
    command: [postgres, -c, shared_buffers=1GB, -c, max_wal_size=8GB]
    environment:
      POSTGRES_USER: episoded
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set a password for PostgreSQL}
      POSTGRES_INITDB_ARGS: --data-checksums
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    shm_size: 256mb
    healthcheck:
      # Over TCP, because the image's first, temporary server answers on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=episoded]
      interval: 5s
      retries: 20
    restart: unless-stopped

  kafka:
    image: apache/kafka:4.0.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://localhost:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    restart: unless-stopped

volumes:
  files: { name: episoded-files }
  postgres: { name: episoded-postgres }
  kafka: { name: episoded-kafka }
