# An AM and its workers on one host. In this folder:
#
#   heddle cluster init keys && mkdir store data
#   export HEDDLE_USER=$(id -u):$(id -g)
#   docker compose up --detach --scale worker=4
#   heddle workers --am 127.0.0.1:7700 --identity keys/admin.pem
#
# Jobs can read and write below ./data, which has the same path in the workers as on the host.
name: heddle

x-server: &server
  image: ${HEDDLE_IMAGE:-heddle:0.1.0}
  user: ${HEDDLE_USER:?set it to the UID:GID that owns keys, store and data}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  am:
    <<: *server
    command: [am]
    environment:
      HEDDLE_AM_IDENTITY: /run/secrets/am.pem
      HEDDLE_AM_LISTEN: 0.0.0.0:7700
      HEDDLE_AM_STORE: /var/lib/heddle/store
      HEDDLE_AM_HTTP: 0.0.0.0:7780
      HEDDLE_AM_HTTP_URL: http://127.0.0.1:7780
      HEDDLE_AM_METRICS: 0.0.0.0:7790
    secrets: [am.pem]
    ports: ["127.0.0.1:7700:7700/udp", "127.0.0.1:7780:7780"]
    volumes:
      - ./store:/var/lib/heddle/store
      - /tmp

  worker:
    <<: *server
    command: [worker]
    environment:
      HEDDLE_WORKER_IDENTITY: /run/secrets/worker.pem
      HEDDLE_WORKER_AM: am:7700
      HEDDLE_WORKER_LISTEN: 0.0.0.0:7701
      HEDDLE_WORKER_DIR: /tmp/worker
      HEDDLE_WORKER_CACHE: /tmp/cache
      HEDDLE_WORKER_METRICS: 0.0.0.0:7791
      # The defaults would give each worker all the host's cores and a quarter of its memory.
      HEDDLE_WORKER_SLOTS: 2
      HEDDLE_WORKER_BUFFER_MEMORY: 512MiB
    secrets: [worker.pem]
    volumes:
      - ./store:/var/lib/heddle/store
      - ./data:${PWD}/data
      - /tmp
    # So that workers stop first, and have an AM to drain with.
    depends_on: [am]
    stop_grace_period: 40s
    deploy:
      replicas: 2

secrets:
  am.pem:
    file: keys/am.pem
  worker.pem:
    file: keys/worker.pem
