{{- define "countersign-shim.selector" -}}
app.kubernetes.io/name: countersign-shim
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "countersign-shim.labels" -}}
{{ include "countersign-shim.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "countersign-shim.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{- define "countersign-shim.webhookPort" -}}
{{ .Values.webhookPort | default (.Values.hostNetwork | ternary 10260 10250) | int }}
{{- end }}

{{- define "countersign-shim.httpPort" -}}
{{ .Values.httpPort | default (.Values.hostNetwork | ternary 10261 8080) | int }}
{{- end }}

{{/* The fields of a Pod's spec that say where it runs. */}}
{{- define "countersign-shim.placement" -}}
topologySpreadConstraints:
  {{- with .Values.topologySpreadConstraints }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "countersign-shim.selector" . | nindent 8 }}
  {{- end }}
{{- range $field, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with $value }}
{{ toYaml (dict $field .) }}
{{- end }}
{{- end }}
{{- end }}

{{/*
The metadata of most objects. A cluster has one shim, whose webhooks have a fixed name, so these
names are fixed too: a second release is refused rather than left to fight the first.
*/}}
{{- define "countersign-shim.metadata" -}}
name: countersign-shim
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "countersign-shim.labels" . | nindent 2 }}
{{- end }}

{{- define "countersign-shim.podSecurityContext" -}}
{{- $context := deepCopy .Values.podSecurityContext }}
{{- $volume := .Values.spool.persistence }}
{{- if and $volume.enabled $volume.fsGroup (not (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}
{{- $context = merge $context (dict "fsGroup" $volume.fsGroup) }}
{{- end }}
{{- toYaml $context }}
{{- end }}
