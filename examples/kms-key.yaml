# Warns about every image under ghcr.io/acme that is not signed with this key in AWS KMS.
# The service needs kms:GetPublicKey on it. docs/reference/trust.md has the other vendors.
apiVersion: policy.sigstore.dev/v1beta1
kind: ClusterImagePolicy
metadata:
  name: signed-by-kms
spec:
  mode: warn
  images:
    - glob: ghcr.io/acme/**
  authorities:
    - name: release
      key:
        # Put your own key's ARN here.
        kms: awskms:///arn:aws:kms:eu-west-1:123456789012:alias/image-signing
