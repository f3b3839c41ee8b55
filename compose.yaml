# A server and three sites on one machine. Run examples/compose/set-up.sh once, and then
# `docker compose up`.
name: locum

x-confined: &confined
  init: true
  restart: on-failure
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-site: &site
  <<: *confined
  build: { context: ., target: site }

services:
  server:
    <<: *confined
    build: { context: ., target: server }
    volumes: ["server:/var/lib/locum"]
  warm:
    <<: *site
    volumes: ["warm:/var/lib/locum"]
  cool:
    <<: *site
    volumes: ["cool:/var/lib/locum"]
  dim:
    <<: *site
    volumes: ["dim:/var/lib/locum"]

volumes:
  server:
  warm:
  cool:
  dim:
