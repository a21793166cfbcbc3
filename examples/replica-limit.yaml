# Warns about a Deployment with more replicas than the ConfigMap allows.
# `countersign promote replica-limit` makes it deny.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: replica-limit
spec:
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints:
    resourceRules:
      - apiGroups: [apps]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [deployments]
  variables:
    - name: limit
      expression: int(params.data.maxReplicas)
  validations:
    - expression: object.spec.replicas <= variables.limit
      messageExpression: "'use at most ' + string(variables.limit) + ' replicas'"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: replica-limit
spec:
  policyName: replica-limit
  validationActions: [Warn]
  paramRef: {name: replica-limit, namespace: platform, parameterNotFoundAction: Deny}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: replica-limit
  namespace: platform
data:
  maxReplicas: "20"
