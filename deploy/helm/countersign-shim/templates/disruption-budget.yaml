{{- if .Values.podDisruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: countersign-shim
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "countersign-shim.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "countersign-shim.selector" . | nindent 6 }}
{{- end }}
