# `docker compose up` runs an endless real-time demo; watch it at http://127.0.0.1:8080.
# docs/compose.md lists the LOSSYLOOP_ variables. Set them in the shell or in a file named .env.

x-service: &service
  read_only: true
  tmpfs: ["/tmp:size=256m,mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: { max-size: 1m, max-file: "3" }

x-build: &build
  context: .
  dockerfile: docker/Dockerfile
  target: node
  args:
    BASE: ${LOSSYLOOP_BASE:-debian:bookworm-slim}

x-login: &login
  LOSSYLOOP_BROKER: ${LOSSYLOOP_REMOTE_BROKER:-mqtt://lossyloop@broker:1883}
  LOSSYLOOP_PASSWORD: ${LOSSYLOOP_PASSWORD:-}
  LOSSYLOOP_CA_FILE: ${LOSSYLOOP_REMOTE_CA_FILE:+/files/${LOSSYLOOP_REMOTE_CA_FILE:-}}

x-environment: &environment
  <<: *login
  LOSSYLOOP_RUN_ID: ${LOSSYLOOP_RUN_ID:-demo}
  LOSSYLOOP_SCENARIO: ${LOSSYLOOP_SCENARIO:-demo}
  LOSSYLOOP_CONTROLLER: ${LOSSYLOOP_CONTROLLER:-}
  LOSSYLOOP_SET: ${LOSSYLOOP_SET:-}
  LOSSYLOOP_HAS_USER_RUN_ID: ${LOSSYLOOP_RUN_ID:+true}
  LOSSYLOOP_DEMO_MEGABYTES: ${LOSSYLOOP_DEMO_MEGABYTES:-200}
  LOSSYLOOP_HEALTH_FILE: /tmp/heartbeat

x-files: &files ${LOSSYLOOP_FILES:-.}:/files:ro

x-participant: &participant
  <<: *service
  # Only `controller` builds this image. The classic builder would build it once for each service.
  image: ${COMPOSE_PROJECT_NAME}-node
  pull_policy: never
  environment: *environment
  volumes: [*files]
  working_dir: /files
  depends_on:
    broker: { condition: service_healthy }
  healthcheck:
    test: find /tmp/heartbeat -newermt '-10 seconds' | grep -q .
    interval: 10s # each check starts a process, which costs a fast loop some deadlines
    retries: 2
    start_period: 60s

x-compare: &compare
  profiles: [compare]
  environment:
    <<: *environment
    LOSSYLOOP_RUN_ID: ddpg
    LOSSYLOOP_CONTROLLER: ddpg

services:
  broker:
    <<: *service
    image: ${COMPOSE_PROJECT_NAME}-mosquitto
    pull_policy: never
    build:
      <<: *build
      target: broker
    environment:
      LOSSYLOOP_LISTEN: ${LOSSYLOOP_LISTEN:-127.0.0.1}
      LOSSYLOOP_PASSWORD: ${LOSSYLOOP_PASSWORD:-}
    ports: ["${LOSSYLOOP_LISTEN:-127.0.0.1}:${LOSSYLOOP_MQTT_PORT:-1883}:1883"]
    healthcheck:
      test: [CMD, mosquitto_sub, -t, health, -E, -W, "3"]
      interval: 2s
      start_period: 30s

  # The plant depends on the others so that it is stopped first, which completes an endless run.
  plant: &plant
    <<: *participant
    command: participant plant
    depends_on: [channel, controller, recorder]

  channel: &channel
    <<: *participant
    command: participant channel

  controller:
    <<: *participant
    build: *build
    command: participant controller

  recorder: &recorder
    <<: *participant
    command: participant recorder
    user: root # until docker/participant.sh has become the owner of the runs directory
    cap_add: [CHOWN, DAC_OVERRIDE, SETGID, SETUID]
    volumes: [*files, "${LOSSYLOOP_RUNS:-./runs}:/runs"]
    stop_grace_period: 60s # to draw the plot

  dashboard:
    <<: *participant
    command: dashboard
    environment: *login
    volumes: [*files, "${LOSSYLOOP_RUNS:-./runs}:/runs:ro"]
    working_dir: /tmp
    ports: ["127.0.0.1:${LOSSYLOOP_DASHBOARD_PORT:-8080}:8080"]
    healthcheck:
      test:
        - CMD
        - bash
        - -c
        - >-
          exec 3<>/dev/tcp/127.0.0.1/8080 && printf 'GET /health HTTP/1.0\r\nHost: 127.0.0.1:8080\r\n\r\n' >&3
          && grep -q '^HTTP/1.. 200' <&3
      interval: 10s
      timeout: 5s
      start_period: 60s

  # `docker compose --profile compare up` adds a second loop, with DDPG, on the same losses.
  plant-ddpg:
    <<: [*compare, *plant]
    depends_on: [channel-ddpg, controller-ddpg, recorder-ddpg]

  channel-ddpg:
    <<: [*compare, *channel]

  controller-ddpg:
    <<: [*compare, *participant]
    command: participant controller

  recorder-ddpg:
    <<: [*compare, *recorder]
