# Three regions on one machine, each with a node and an etcd of its own, and the etcd that they share.
# It has no authentication, so its ports are published on loopback only. See docs/deploying.md.
version: "2.4"

x-etcd: &etcd
  image: ${GEMINGA_ETCD_IMAGE:-geminga-etcd}
  entrypoint: [etcd]
  restart: unless-stopped
  cap_drop: [ALL]
  read_only: true

x-etcd-settings: &etcd-settings
  ETCD_DATA_DIR: /data/etcd
  ETCD_LISTEN_CLIENT_URLS: http://0.0.0.0:2379
  ETCD_AUTO_COMPACTION_MODE: periodic
  ETCD_AUTO_COMPACTION_RETENTION: 5m

x-node: &node
  image: ${GEMINGA_IMAGE:-geminga}
  command: [serve]
  restart: unless-stopped
  cap_drop: [ALL]
  read_only: true
  # Draining takes at most 20 s.
  stop_grace_period: 30s

x-node-settings: &node-settings
  GEMINGA_GLOBAL_ETCD: http://global-etcd:2379
  GEMINGA_DEFAULT_REPLICAS: "1"
  GEMINGA_INSECURE: "true"

services:
  global-etcd:
    <<: *etcd
    environment:
      <<: *etcd-settings
      ETCD_ADVERTISE_CLIENT_URLS: http://global-etcd:2379
    volumes: [global-etcd:/data]

  us-etcd:
    <<: *etcd
    environment:
      <<: *etcd-settings
      ETCD_ADVERTISE_CLIENT_URLS: http://us-etcd:2379
    volumes: [us-etcd:/data]

  eu-etcd:
    <<: *etcd
    environment:
      <<: *etcd-settings
      ETCD_ADVERTISE_CLIENT_URLS: http://eu-etcd:2379
    volumes: [eu-etcd:/data]

  ap-etcd:
    <<: *etcd
    environment:
      <<: *etcd-settings
      ETCD_ADVERTISE_CLIENT_URLS: http://ap-etcd:2379
    volumes: [ap-etcd:/data]

  us:
    <<: *node
    depends_on: [global-etcd, us-etcd]
    environment:
      <<: *node-settings
      GEMINGA_REGION: us
      GEMINGA_ETCD: http://us-etcd:2379
      GEMINGA_PORT_OFFSET: "0"
      GEMINGA_ADVERTISE: us
      GEMINGA_NATIVE_ADVERTISE: ${GEMINGA_LOOPBACK:-127.0.0.1}:7650
      GEMINGA_PULSAR_ADVERTISE: ${GEMINGA_LOOPBACK:-127.0.0.1}:6650
      GEMINGA_KAFKA_ADVERTISE: ${GEMINGA_LOOPBACK:-127.0.0.1}:9092
      GEMINGA_FLIGHT_ADVERTISE: ${GEMINGA_LOOPBACK:-127.0.0.1}:8815
    ports:
      - ${GEMINGA_LOOPBACK:-127.0.0.1}:7650:7650
      - ${GEMINGA_LOOPBACK:-127.0.0.1}:6650:6650
      - ${GEMINGA_LOOPBACK:-127.0.0.1}:9092:9092
      - ${GEMINGA_LOOPBACK:-127.0.0.1}:8815:8815
      - ${GEMINGA_LOOPBACK:-127.0.0.1}:8080:8080
    volumes: [us:/data]

  eu:
    <<: *node
    depends_on: [global-etcd, eu-etcd]
    environment:
      <<: *node-settings
      GEMINGA_REGION: eu
      GEMINGA_ETCD: http://eu-etcd:2379
      GEMINGA_PORT_OFFSET: "10"
      GEMINGA_ADVERTISE: eu
      GEMINGA_NATIVE_ADVERTISE: ${GEMINGA_LOOPBACK:-127.0.0.1}:7660
      GEMINGA_PULSAR_ADVERTISE: ${GEMINGA_LOOPBACK:-127.0.0.1}:6660
      GEMINGA_KAFKA_ADVERTISE: ${GEMINGA_LOOPBACK:-127.0.0.1}:9102
      GEMINGA_FLIGHT_ADVERTISE: ${GEMINGA_LOOPBACK:-127.0.0.1}:8825
    ports:
      - ${GEMINGA_LOOPBACK:-127.0.0.1}:7660:7660
      - ${GEMINGA_LOOPBACK:-127.0.0.1}:6660:6660
      - ${GEMINGA_LOOPBACK:-127.0.0.1}:9102:9102
      - ${GEMINGA_LOOPBACK:-127.0.0.1}:8825:8825
      - ${GEMINGA_LOOPBACK:-127.0.0.1}:8090:8090
    volumes: [eu:/data]

  ap:
    <<: *node
    depends_on: [global-etcd, ap-etcd]
    environment:
      <<: *node-settings
      GEMINGA_REGION: ap
      GEMINGA_ETCD: http://ap-etcd:2379
      GEMINGA_PORT_OFFSET: "20"
      GEMINGA_ADVERTISE: ap
      GEMINGA_NATIVE_ADVERTISE: ${GEMINGA_LOOPBACK:-127.0.0.1}:7670
      GEMINGA_PULSAR_ADVERTISE: ${GEMINGA_LOOPBACK:-127.0.0.1}:6670
      GEMINGA_KAFKA_ADVERTISE: ${GEMINGA_LOOPBACK:-127.0.0.1}:9112
      GEMINGA_FLIGHT_ADVERTISE: ${GEMINGA_LOOPBACK:-127.0.0.1}:8835
    ports:
      - ${GEMINGA_LOOPBACK:-127.0.0.1}:7670:7670
      - ${GEMINGA_LOOPBACK:-127.0.0.1}:6670:6670
      - ${GEMINGA_LOOPBACK:-127.0.0.1}:9112:9112
      - ${GEMINGA_LOOPBACK:-127.0.0.1}:8835:8835
      - ${GEMINGA_LOOPBACK:-127.0.0.1}:8100:8100
    volumes: [ap:/data]

volumes:
  global-etcd:
  us-etcd:
  eu-etcd:
  ap-etcd:
  us:
  eu:
  ap:
