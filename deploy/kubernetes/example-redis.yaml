# AN EXAMPLE, NOT FOR PRODUCTION: one Redis with no replica, password, TLS or backup. The application waits while
# it is down, and is lost with its volume. docs/redis.md says what to run in its place.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: example-redis
spec:
  serviceName: example-redis
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: example-redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: example-redis}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: docker.io/library/redis:7.2
          # A day of idempotency keys fills 512mb at about 15 keyed calls a second.
          args: [redis-server, --appendonly, "yes", --maxmemory, 512mb, --maxmemory-policy, noeviction]
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            exec:
              command: [sh, -c, "redis-cli ping | grep -q PONG"]
            periodSeconds: 2
          resources:
            # Rewriting the append-only file can take twice maxmemory.
            requests: {cpu: 250m, memory: 1280Mi}
            limits: {memory: 1280Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: example-redis
spec:
  selector: {app.kubernetes.io/name: example-redis}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: example-redis
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: example-redis}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: statefun}
