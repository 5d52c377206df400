# Three pendulums on one medium, in real time. From the repository's root:
#   docker compose -f docker-compose.yml -f examples/compose-loops.yml up

x-environment: &environment
  LOSSYLOOP_SCENARIO: three-pendulums
  LOSSYLOOP_SET: clock.mode=realtime steps=none record.limit=360000 ${LOSSYLOOP_SET:-}

services:
  plant:
    environment: *environment
    depends_on: [controller-3]

  channel:
    environment: *environment

  recorder:
    environment: *environment

  controller:
    environment:
      <<: *environment
      LOSSYLOOP_LOOP: pendulum-1 pendulum-2

  controller-3:
    extends: { file: docker-compose.yml, service: channel } # the same container, without the build
    command: participant controller
    environment:
      <<: *environment
      LOSSYLOOP_LOOP: pendulum-3
