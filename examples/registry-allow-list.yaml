# Clusters labelled env=prod run images from these registries and no others.
apiVersion: policy.sigstore.dev/v1beta1
kind: ClusterImagePolicy
metadata:
  name: known-registries
spec:
  images:
    - glob: ghcr.io/acme/**
    - glob: registry.k8s.io/**
  authorities:
    - static:
        action: pass
---
apiVersion: countersign.dev/v1
kind: ClusterSettings
metadata:
  name: prod
spec:
  clusterSelector:
    matchLabels:
      env: prod
  noMatch: deny
