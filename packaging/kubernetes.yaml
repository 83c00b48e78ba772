# Three nodes. docs/containers.md says what to change, and which secrets to make first.
apiVersion: v1
kind: ConfigMap
metadata:
  name: qstate
data:
  QSTATE_ETCD: http://etcd:2379
  QSTATE_KAFKA: kafka:9092
  QSTATE_CHECKPOINTS: s3://state/qstate
  # The hosts that submitted jobs and savepoints may use. Name each Kafka broker.
  QSTATE_ALLOW_HOST: kafka:9092,s3.us-east-1.amazonaws.com:443
  QSTATE_MEMORY: 4GiB
  QSTATE_LOG_FORMAT: json
  QSTATE_TOKENS: /etc/qstate/tokens.toml
---
# For callers. Any node takes any request.
apiVersion: v1
kind: Service
metadata:
  name: qstate
spec:
  selector:
    app: qstate
  ports:
    - { name: native, port: 9069 }
    - { name: http, port: 8081 }
---
# It gives each node its name, which the others need before the node is ready and while it stops.
apiVersion: v1
kind: Service
metadata:
  name: qstate-nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app: qstate
  ports:
    - { name: native, port: 9069 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: qstate
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app: qstate
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: qstate
spec:
  serviceName: qstate-nodes
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app: qstate
  template:
    metadata:
      labels:
        app: qstate
    spec:
      # A node takes up to three minutes to hand its partitions over.
      terminationGracePeriodSeconds: 200
      # They would add variables that start with QSTATE_.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app: qstate
      containers:
        - name: qstate
          image: qstate
          imagePullPolicy: IfNotPresent
          envFrom:
            - configMapRef: { name: qstate }
            - secretRef: { name: qstate }
          env:
            - name: POD
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: NAMESPACE
              valueFrom: { fieldRef: { fieldPath: metadata.namespace } }
            - name: QSTATE_ADVERTISE
              value: $(POD).qstate-nodes.$(NAMESPACE).svc:9069
          ports:
            - { name: native, containerPort: 9069 }
            - { name: http, containerPort: 8081 }
          # A node answers only once it has joined, which waits for etcd.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 1800
          # /readyz fails on every node while any partition has no owner. That would take all jobs out of service.
          readinessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          # There is no limit on CPU, since a node that is throttled can lose its lease.
          resources:
            requests: { cpu: "2", memory: 7Gi }
            limits: { memory: 7Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/qstate }
            - { name: tmp, mountPath: /tmp }
            # With no subPath, a change of the secret reaches the file.
            - { name: tokens, mountPath: /etc/qstate, readOnly: true }
      volumes:
        - { name: tmp, emptyDir: {} }
        - { name: tokens, secret: { secretName: qstate-tokens } }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 50Gi }
