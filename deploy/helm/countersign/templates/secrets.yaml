{{- $name := include "countersign.name" . }}
{{- if eq (empty .Values.database.url) (empty .Values.database.existingSecret) }}
{{- fail "give one of database.url and database.existingSecret" }}
{{- end }}
{{- if and .Values.adminToken.value .Values.adminToken.existingSecret }}
{{- fail "give only one of adminToken.value and adminToken.existingSecret" }}
{{- end }}
{{- if .Values.database.url }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-database
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "countersign.labels" . | nindent 4 }}
data:
  {{ .Values.database.key | quote }}: {{ .Values.database.url | b64enc | quote }}
{{- end }}
{{- if not .Values.adminToken.existingSecret }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace (printf "%s-admin" $name) | dig "data" .Values.adminToken.key "" | b64dec }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-admin
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "countersign.labels" . | nindent 4 }}
  annotations:
    # The database outlives the release, and takes a first token only once.
    helm.sh/resource-policy: keep
data:
  {{ .Values.adminToken.key | quote }}: {{ coalesce .Values.adminToken.value $kept (randAlphaNum 48) | b64enc | quote }}
{{- end }}
