# Three storage nodes, each on a machine and a disk of its own.
apiVersion: v1
kind: Service
metadata:
  name: storage
spec:
  clusterIP: None
  # A pod must be found by its name before it is ready, and while it drains.
  publishNotReadyAddresses: true
  selector: { app: storage }
  ports:
    - { name: storage, port: 7652 }
    - { name: https, port: 8443 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: storage
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: storage }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: storage
spec:
  serviceName: storage
  replicas: 3
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: { app: storage }
  template:
    metadata:
      labels: { app: storage }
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
                matchLabels: { app: storage }
      containers:
        - name: storage
          image: geminga
          args: [serve, --config, /config/geminga.toml]
          env:
            - name: POD
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - name: GEMINGA_ROLE
              value: storage
            - name: GEMINGA_ADVERTISE
              value: $(POD).storage.geminga.svc.cluster.local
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
            - { name: data, mountPath: /data }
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
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 100Gi }
