# Warns about every image in this ECR registry that AWS Signer has not signed with this profile.
# docs/guides/notation.md says how to make the Secret, and what the service's role needs.
apiVersion: policy.sigstore.dev/v1beta1
kind: ClusterImagePolicy
metadata:
  name: signed-by-aws-signer
spec:
  mode: warn
  images:
    - glob: 123456789012.dkr.ecr.eu-west-1.amazonaws.com/**
  authorities:
    - name: aws-signer
      notation:
        signingAuthorityStore:
          secretRef: {name: aws-signer-root}
        identities:
          # Put your own profile's ARN here.
          - arn:aws:signer:eu-west-1:123456789012:/signing-profiles/release
