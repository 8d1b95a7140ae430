apiVersion: apps/v1
kind: Deployment
metadata:
  name: ackgate
spec:
  replicas: 3
  # Subscriptions move to a new replica before the next one goes.
  minReadySeconds: 5
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: ackgate
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ackgate
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7421"
    spec:
      # The sleep before the stop, then `shutdown_grace`, and five seconds to spare.
      terminationGracePeriodSeconds: 35
      automountServiceAccountToken: false
      # They would be variables named ACKGATE_*, as settings are.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: ackgate
      containers:
        - name: ackgate
          image: ackgate
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: ACKGATE_ADVERTISE
              value: $(POD_IP):7420
            - name: ACKGATE_LOG_FORMAT
              value: json
          ports:
            - name: grpc
              containerPort: 7420
            - name: http
              containerPort: 7421
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 2
          # Not /readyz: a restart in an outage of NATS would only break the workers' streams.
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
          lifecycle:
            preStop:
              # The Service drops this pod meanwhile, so its workers reconnect to the others.
              exec:
                command: [sleep, "5"]
          resources:
            requests:
              cpu: 500m
              memory: 512Mi
            limits:
              memory: 2Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /etc/ackgate
              readOnly: true
      volumes:
        - name: config
          projected:
            sources:
              - configMap:
                  name: ackgate
              - secret:
                  name: ackgate-tokens
---
apiVersion: v1
kind: Service
metadata:
  name: ackgate
spec:
  selector:
    app.kubernetes.io/name: ackgate
  ports:
    - name: grpc
      port: 7420
      targetPort: grpc
    - name: http
      port: 7421
      targetPort: http
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ackgate
spec:
  maxUnavailable: 1
  # No replica is ready while NATS is away, and that must not hold up the draining of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: ackgate
