apiVersion: policy.sigstore.dev/v1beta1
kind: ClusterImagePolicy
metadata: {name: a}
spec:
  images: [&image {glob: "ghcr.io/**"}, *image]
  authorities: [{static: {action: pass}}]
---
{"apiVersion": "countersign.dev/v1", "kind": "Rollout", "metadata": {"name": "a"}, "spec": {"stages": [{"mode": "warn"}]}}
