# nbfilter as a milter, for a mail server on this machine or in another container of this file.
services:
  nbfilter:
    build:
      context: .
      dockerfile: Containerfile
    restart: unless-stopped
    stop_grace_period: 100s
    cap_drop: [ALL]
    read_only: true
    ports:
      - 127.0.0.1:10027:10027
      - 127.0.0.1:8725:8725
    volumes:
      - data:/var/lib/nbfilter
    tmpfs: [/tmp]
    environment:
      # The networks that Docker and Podman give to containers.
      NBFILTER_TRUSTED_NETWORKS: 127.0.0.0/8, 172.16.0.0/12, 10.88.0.0/15
      NBFILTER_HOSTNAME: mx.example.org
      NBFILTER_VERIFY_SENDERS: "true"
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8725/readyz"]
volumes:
  data:
