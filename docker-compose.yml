# A clinic's stack. docs/operations.md is its manual; deploy/*.yml add devices, TLS and rooms.
# As it stands it listens on loopback alone, has a virtual relay, and plays the demo.
name: stimloop

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  init: true
  restart: unless-stopped
  tmpfs: ["/tmp:mode=1777,size=256m"]
  mem_limit: 1g
  # A process's own priority counts only within its container. These shares put the loop first.
  cpu_shares: 1024
  logging: {driver: local, options: {max-size: 10m, max-file: "3"}}
  depends_on:
    init: {condition: service_completed_successfully}

x-checked: &checked
  interval: 10s
  timeout: 5s
  retries: 3
  start_period: 60s

x-stimloop: &stimloop
  <<: *confined
  image: stimloop:0.1.0
  pull_policy: never

x-service: &service
  <<: *stimloop
  healthcheck:
    <<: *checked
    test: [CMD, python3, -m, stimloop.deploy.health_probe]

x-settings: &settings
  STIMLOOP_CONFIG: /run/stimloop/settings.toml
  STIMLOOP_METRICS_HOST: 0.0.0.0
  STIMLOOP_METRICS_PORT: "9100"

x-stations: &stations
  STIMLOOP_STATIONS: ${STIMLOOP_STATIONS:-main}

services:
  # Makes the secrets at the first start, and gives each container a volume with its own.
  init:
    <<: *stimloop
    build: {context: ., dockerfile: deploy/Dockerfile}
    command: [stimloop, deploy, init]
    environment:
      <<: *stations
      STIMLOOP_PORT: ${STIMLOOP_PORT:-8080}
    restart: "no"
    depends_on: {}
    network_mode: none
    volumes:
      - vault:/secrets/vault
      - capture-secrets:/secrets/capture
      - features-secrets:/secrets/features
      - classifier-secrets:/secrets/classifier
      - trigger-secrets:/secrets/trigger
      - dashboard-secrets:/secrets/dashboard
      - demo-secrets:/secrets/demo
      - mosquitto-secrets:/secrets/mosquitto
      - redis-secrets:/secrets/redis
      - prometheus-secrets:/secrets/prometheus
      - grafana-secrets:/secrets/grafana

  capture:
    <<: *service
    command: [stimloop, service, capture]
    environment: {<<: [*settings, *stations]}
    mem_limit: 2g
    volumes: ["capture-secrets:/run/stimloop:ro", "files:/files:ro"]

  features:
    <<: *service
    command: [stimloop, service, features]
    environment: *settings
    scale: ${STIMLOOP_REPLICAS:-1}
    volumes: ["features-secrets:/run/stimloop:ro"]

  classifier:
    <<: *service
    command: [stimloop, service, classifier]
    environment: *settings
    scale: ${STIMLOOP_REPLICAS:-1}
    volumes: ["classifier-secrets:/run/stimloop:ro"]

  trigger:
    <<: *service
    command: [stimloop, service, trigger]
    environment: {<<: [*settings, *stations]}
    volumes: ["trigger-secrets:/run/stimloop:ro", "relays:/data"]

  dashboard:
    <<: *service
    command: [stimloop, service, dashboard]
    environment:
      <<: *settings
      STIMLOOP_HOST: 0.0.0.0
      STIMLOOP_PORT: ${STIMLOOP_PORT:-8080}
      SSL_CERT_FILE: /run/stimloop/ca.crt
      SQLITE_TMPDIR: /data # Erase rewrites the record, which does not fit in /tmp.
      TZ: ${TZ:-UTC}
    mem_limit: 3g
    cpu_shares: 320
    ports: ["127.0.0.1:${STIMLOOP_PORT:-8080}:${STIMLOOP_PORT:-8080}"]
    volumes: ["dashboard-secrets:/run/stimloop:ro", "record:/data", "files:/files"]

  # Started only by `up`, never by a reboot. It leaves a station in real use alone.
  demo:
    <<: *stimloop
    command: [stimloop, session, demo]
    environment: {<<: [*settings, *stations]}
    restart: "no"
    volumes: ["demo-secrets:/run/stimloop:ro"]

  mosquitto:
    <<: *confined
    image: eclipse-mosquitto:2.0.22
    user: "10001:10001"
    entrypoint: [mosquitto, -c, /etc/mosquitto/mosquitto.conf]
    environment:
      XDG_CONFIG_HOME: /run/stimloop # where mosquitto_sub finds the health check's account
    healthcheck:
      <<: *checked
      test: [CMD, mosquitto_sub, -h, 127.0.0.1, -t, probe, -E]
    ports: ["127.0.0.1:1883:1883"]
    volumes: ["mosquitto-secrets:/run/stimloop:ro", "./deploy/mosquitto:/etc/mosquitto:ro"]

  redis:
    <<: *confined
    image: redis:7.2.11-alpine
    user: "999:10001"
    entrypoint: [redis-server, /etc/redis/redis.conf]
    healthcheck:
      <<: *checked
      test:
        - CMD-SHELL
        - REDISCLI_AUTH=$$(cat /run/stimloop/probe) redis-cli --user probe ping | grep PONG
    volumes: ["redis-secrets:/run/stimloop:ro", "./deploy/redis:/etc/redis:ro", "state:/data"]

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    user: "65534:10001"
    cpu_shares: 128
    entrypoint:
      - prometheus
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=30d
      - --storage.tsdb.retention.size=2GB
    healthcheck:
      <<: *checked
      test: [CMD, wget, -q, -O, "-", "http://127.0.0.1:9090/-/ready"]
    volumes:
      - prometheus-secrets:/run/stimloop:ro
      - ./deploy/prometheus:/etc/prometheus:ro
      - metrics:/prometheus

  grafana:
    <<: *confined
    image: grafana/grafana:12.2.1
    user: "472:0"
    cpu_shares: 128
    group_add: ["10001"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/stimloop/admin
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/latency.json
      # Nothing leaves the box.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_SNAPSHOTS_EXTERNAL_ENABLED: "false"
    healthcheck:
      <<: *checked
      test:
        - CMD-SHELL
        - curl -fsSk $${GF_SERVER_PROTOCOL:-http}://127.0.0.1:3000/api/health
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - grafana-secrets:/run/stimloop:ro
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

volumes:
  record:
  state:
  relays:
  files:
  metrics:
  grafana:
  vault:
  capture-secrets:
  features-secrets:
  classifier-secrets:
  trigger-secrets:
  dashboard-secrets:
  demo-secrets:
  mosquitto-secrets:
  redis-secrets:
  prometheus-secrets:
  grafana-secrets:
