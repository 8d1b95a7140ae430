# Scales the Deployment `billing-worker` on the demand of the subscription `billing`.
# Apply it in the workers' namespace. It needs KEDA.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: billing-worker
spec:
  scaleTargetRef:
    name: billing-worker
  minReplicaCount: 1
  maxReplicaCount: 20
  triggers:
    - type: metrics-api
      metadata:
        url: http://ackgate.ackgate.svc:7421/v1/subscriptions/billing
        valueLocation: demand
        # Messages for each worker: its concurrency, or a multiple of it if they may queue.
        targetValue: "32"
        authMode: bearer
      authenticationRef:
        name: ackgate-autoscaler
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: ackgate-autoscaler
spec:
  secretTargetRef:
    - parameter: token
      name: ackgate-autoscaler
      key: token
