# Two brokers. They keep nothing on disk, and are a StatefulSet only so that each has a name of its own.
apiVersion: v1
kind: Service
metadata:
  name: broker
spec:
  clusterIP: None
  # A pod must be found by its name before it is ready, and while it drains.
  publishNotReadyAddresses: true
  selector: { app: broker }
  ports:
    - { name: native, port: 7651 }
    - { name: pulsar, port: 6651 }
    - { name: kafka, port: 9093 }
    - { name: flight, port: 8815 }
    - { name: https, port: 8443 }
    - { name: peer, port: 7653 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: broker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: broker }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: broker
spec:
  serviceName: broker
  replicas: 2
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: { app: broker }
  template:
    metadata:
      labels: { app: broker }
    spec:
      automountServiceAccountToken: false
      # The variables that Kubernetes makes for a service would be read as settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        fsGroup: 65534
        seccompProfile: { type: RuntimeDefault }
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app: broker }
      containers:
        - name: broker
          image: geminga
          args: [serve, --config, /config/geminga.toml]
          env:
            - name: POD
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - name: GEMINGA_ROLE
              value: broker
            - name: GEMINGA_ADVERTISE
              value: $(POD).broker.geminga.svc.cluster.local
          readinessProbe:
            httpGet: { scheme: HTTPS, port: 8443, path: /ready }
            periodSeconds: 2
          livenessProbe:
            httpGet: { scheme: HTTPS, port: 8443, path: /health }
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 2Gi }
          volumeMounts:
            - { name: config, mountPath: /config }
            - { name: tls, mountPath: /secrets/tls }
            - { name: tokens, mountPath: /secrets/tokens }
            - { name: etcd, mountPath: /secrets/etcd }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      volumes:
        - name: config
          configMap: { name: geminga }
        - name: tls
          secret: { secretName: geminga-tls, defaultMode: 0440 }
        - name: tokens
          secret: { secretName: geminga-tokens, defaultMode: 0440 }
        - name: etcd
          secret: { secretName: geminga-etcd, defaultMode: 0440 }
---
# What clients connect to first.
apiVersion: v1
kind: Service
metadata:
  name: geminga
spec:
  selector: { app: broker }
  ports:
    - { name: native, port: 7651 }
    - { name: pulsar, port: 6651 }
    - { name: kafka, port: 9093 }
    - { name: flight, port: 8815 }
    - { name: https, port: 8443 }
