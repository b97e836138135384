# The region's etcd. It has an authority of its own, so that no certificate of a client opens it.
apiVersion: v1
kind: Service
metadata:
  name: etcd
spec:
  clusterIP: None
  # A pod must be found by its name before it is ready, and while it drains.
  publishNotReadyAddresses: true
  selector: { app: etcd }
  ports:
    - { name: client, port: 2379 }
    - { name: peer, port: 2380 }
    - { name: metrics, port: 2381 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: etcd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: etcd }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: etcd
spec:
  serviceName: etcd
  replicas: 3
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: { app: etcd }
  template:
    metadata:
      labels: { app: etcd }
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
                matchLabels: { app: etcd }
      containers:
        - name: etcd
          image: geminga-etcd
          command: [etcd]
          env:
            - name: POD
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - name: ETCD_NAME
              value: $(POD)
            - name: ETCD_DATA_DIR
              value: /data/etcd
            - name: ETCD_AUTO_COMPACTION_MODE
              value: periodic
            - name: ETCD_AUTO_COMPACTION_RETENTION
              value: 5m
            - name: ETCD_LISTEN_CLIENT_URLS
              value: https://0.0.0.0:2379
            - name: ETCD_LISTEN_PEER_URLS
              value: https://0.0.0.0:2380
            - name: ETCD_LISTEN_METRICS_URLS
              value: http://0.0.0.0:2381
            - name: ETCD_ADVERTISE_CLIENT_URLS
              value: https://$(POD).etcd.geminga.svc.cluster.local:2379
            - name: ETCD_INITIAL_ADVERTISE_PEER_URLS
              value: https://$(POD).etcd.geminga.svc.cluster.local:2380
            - name: ETCD_INITIAL_CLUSTER
              value: "etcd-0=https://etcd-0.etcd.geminga.svc.cluster.local:2380,\
                etcd-1=https://etcd-1.etcd.geminga.svc.cluster.local:2380,\
                etcd-2=https://etcd-2.etcd.geminga.svc.cluster.local:2380"
            - name: ETCD_CLIENT_CERT_AUTH
              value: "true"
            - name: ETCD_TRUSTED_CA_FILE
              value: /secrets/etcd/ca.pem
            - name: ETCD_CERT_FILE
              value: /secrets/etcd/etcd.pem
            - name: ETCD_KEY_FILE
              value: /secrets/etcd/etcd.key
            - name: ETCD_PEER_CLIENT_CERT_AUTH
              value: "true"
            - name: ETCD_PEER_TRUSTED_CA_FILE
              value: /secrets/etcd/ca.pem
            - name: ETCD_PEER_CERT_FILE
              value: /secrets/etcd/etcd.pem
            - name: ETCD_PEER_KEY_FILE
              value: /secrets/etcd/etcd.key
          readinessProbe:
            httpGet: { port: 2381, path: /health }
            periodSeconds: 2
          resources:
            requests: { cpu: 250m, memory: 512Mi }
          volumeMounts:
            - { name: etcd, mountPath: /secrets/etcd }
            - { name: data, mountPath: /data }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      volumes:
        - name: etcd
          secret: { secretName: geminga-etcd, defaultMode: 0440 }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 8Gi }
