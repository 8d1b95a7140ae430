apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ackgate
resources:
  - gateway.yaml
# Its name carries a hash of the file, so a change rolls the replicas.
configMapGenerator:
  - name: ackgate
    files: [ackgate.toml]
images:
  # Where you have pushed the image of ../Dockerfile.
  - name: ackgate
    newName: ackgate
    newTag: 0.2.0
