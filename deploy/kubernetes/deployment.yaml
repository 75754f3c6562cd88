apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodekeeper
  labels:
    app.kubernetes.io/name: nodekeeper
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: nodekeeper
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nodekeeper
    spec:
      # Otherwise the Service sets NODEKEEPER_PORT to tcp://..., and the service refuses to start.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The pause before SIGTERM, then up to about 25 s to finish requests and hand back work.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: nodekeeper
      containers:
        - name: nodekeeper
          image: nodekeeper
          ports:
            - name: http
              containerPort: 8600
          env:
            - name: NODEKEEPER_CONFIG
              value: /etc/nodekeeper/config/nodekeeper.yaml
            - name: NODEKEEPER_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: nodekeeper, key: database-url}
            - name: NODEKEEPER_TOKEN
              valueFrom:
                secretKeyRef: {name: nodekeeper, key: admin-token}
          # The port answers only after a migration, which may be long.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          # Not /readyz: a restart does not bring a database back.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          lifecycle:
            # SIGTERM closes the port at once, so wait until the Service has stopped sending here.
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/nodekeeper/config, readOnly: true}
            - {name: secrets, mountPath: /etc/nodekeeper/secrets, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            # Read-only, so that an empty database-url stops the pod instead of giving it a SQLite file of its own.
            - {name: data, mountPath: /data, readOnly: true}
      volumes:
        - name: config
          configMap:
            name: nodekeeper-config
        - name: secrets
          secret:
            secretName: nodekeeper-files
            optional: true # only direct mode needs it
            defaultMode: 288 # 0440: owned by root, and read through fsGroup
        - name: tmp
          emptyDir: {sizeLimit: 256Mi}
        - name: data
          emptyDir: {}
