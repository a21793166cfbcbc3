{{- $workloadVerbs := .Values.noInventory | ternary "[get]" "[get, list, watch]" }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "countersign-shim.metadata" . | nindent 2 }}
---
# It owns the webhook configurations and native policies, so deleting it deletes them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: countersign-shim
  labels: {{- include "countersign-shim.labels" . | nindent 4 }}
rules:
  {{- if not .Values.noWebhook }}
  # RBAC cannot limit `create` to a name.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [create]
  {{- end }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [countersign]
    verbs: {{ .Values.noWebhook | ternary "[delete]" "[get, update, delete]" }}
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [countersign-shim]
    verbs: [get]
  # Namespaces' labels, top owners and the inventory.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods, replicationcontrollers]
    verbs: {{ $workloadVerbs }}
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets, daemonsets]
    verbs: {{ $workloadVerbs }}
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: {{ $workloadVerbs }}
  # Native delivery, and its counts.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    verbs: [list, create, update, delete]
  - nonResourceURLs: [/metrics]
    verbs: [get]
  {{- if not .Values.noInventory }}
  # Findings, for those who have only kubectl.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [wgpolicyk8s.io]
    resources: [policyreports]
    verbs: [list, create, patch, delete]
  - apiGroups: [openreports.io]
    resources: [reports]
    verbs: [list, create, patch, delete]
  {{- end }}
  {{- if not .Values.noWebhook }}
  # Who may break glass.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  {{- if .Values.forwardPullSecrets }}
  - apiGroups: [""]
    resources: [secrets, serviceaccounts]
    verbs: [get]
  {{- end }}
  {{- end }}
  {{- with .Values.scan.extraRules }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: countersign-shim
  labels: {{- include "countersign-shim.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: countersign-shim}
subjects:
  - {kind: ServiceAccount, name: countersign-shim, namespace: {{ .Release.Namespace | quote }}}
{{- if not .Values.noInventory }}
---
# Kubernetes adds these rules to `view`, and so to `edit` and `admin`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: countersign-reports-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    {{- include "countersign-shim.labels" . | nindent 4 }}
rules:
  - apiGroups: [wgpolicyk8s.io]
    resources: [policyreports]
    verbs: [get, list, watch]
  - apiGroups: [openreports.io]
    resources: [reports]
    verbs: [get, list, watch]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "countersign-shim.metadata" . | nindent 2 }}
rules:
  # The summary, unsent events and break-glass grants, whose names are not known ahead.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: {{ .Values.noWebhook | ternary "[get, create, patch]" "[get, list, create, patch, delete]" }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [countersign-shim]
    verbs: [get, update]
  {{- if not .Values.noWebhook }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [countersign-shim-ca]
    verbs: [get]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "countersign-shim.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: countersign-shim}
subjects:
  - {kind: ServiceAccount, name: countersign-shim, namespace: {{ .Release.Namespace | quote }}}
