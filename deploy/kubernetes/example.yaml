# Profiles an unmodified image. First make the token:
#   kubectl create secret generic ptagent --from-literal=scrape-token="$(openssl rand -hex 24)"
apiVersion: apps/v1
kind: Deployment
metadata:
  name: redis
spec:
  selector:
    matchLabels:
      app: redis
  template:
    metadata:
      labels:
        app: redis
        ptagent: enabled
    spec:
      initContainers:
        - name: ptagent
          image: ptagent # built from deploy/docker/Dockerfile
          command: [cp, -R, /opt/ptagent/., /ptagent]
          volumeMounts:
            - { name: ptagent, mountPath: /ptagent }
      containers:
        - name: redis
          image: redis:7-bookworm
          env:
            - { name: LD_PRELOAD, value: /ptagent/libptagent.so }
            - { name: PTAGENT_LISTEN, value: "0.0.0.0:7426" }
            - { name: PTAGENT_SCRAPE_TOKEN_FILE, value: /etc/ptagent/scrape-token }
            - { name: PTAGENT_LABELS, value: service=redis }
          ports:
            - { name: ptagent, containerPort: 7426 }
          volumeMounts:
            - { name: ptagent, mountPath: /ptagent, readOnly: true }
            - { name: ptagent-token, mountPath: /etc/ptagent, readOnly: true }
          # The runtime's default seccomp profile leaves only the timer source. For the others, put
          # the profile from deploy/docker/allow-perf.jq on the nodes, and add:
          # securityContext:
          #   seccompProfile: { type: Localhost, localhostProfile: ptagent.json }
      volumes:
        - { name: ptagent, emptyDir: {} }
        - { name: ptagent-token, secret: { secretName: ptagent } }
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: ptagent
spec:
  selector:
    matchLabels:
      ptagent: enabled
  podMetricsEndpoints:
    - port: ptagent
      authorization:
        credentials: { name: ptagent, key: scrape-token }
      relabelings:
        - { targetLabel: job, replacement: ptagent }
