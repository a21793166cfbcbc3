{{- define "countersign.selector" -}}
app.kubernetes.io/name: countersign
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "countersign.labels" -}}
{{ include "countersign.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "countersign.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{/* The fields of a Pod's spec that say where it runs. */}}
{{- define "countersign.placement" -}}
topologySpreadConstraints:
  {{- with .Values.topologySpreadConstraints }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "countersign.selector" . | nindent 8 }}
  {{- end }}
{{- range $field, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with $value }}
{{ toYaml (dict $field .) }}
{{- end }}
{{- end }}
{{- end }}

{{/* Short enough for a Service's name with a suffix. */}}
{{- define "countersign.name" -}}
{{- $name := contains "countersign" .Release.Name | ternary .Release.Name (printf "%s-countersign" .Release.Name) -}}
{{ $name | trunc 58 | trimSuffix "-" }}
{{- end }}

{{/* The hosts of advertiseUrls, as a JSON list. */}}
{{- define "countersign.hosts" -}}
{{- $hosts := list }}
{{- range .Values.advertiseUrls }}
{{- $hosts = append $hosts (urlParse .).hostname }}
{{- end }}
{{- $hosts | uniq | toJson }}
{{- end }}

{{/* The ranges that may pass on the web page's requests, with commas between. */}}
{{- define "countersign.webProxies" -}}
{{- $private := list "10.0.0.0/8" "100.64.0.0/10" "172.16.0.0/12" "192.168.0.0/16" "fc00::/7" }}
{{- $hasRoute := or .Values.web.ingress.enabled .Values.web.httpRoute.enabled }}
{{- .Values.web.proxies | default ($hasRoute | ternary $private list) | join "," }}
{{- end }}
