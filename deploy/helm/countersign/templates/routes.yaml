{{- $hosts := include "countersign.hosts" . | fromJsonArray }}
{{- if .Values.tlsRoute.enabled }}
{{- if not .Values.tlsRoute.parentRefs }}
{{- fail "tlsRoute.enabled needs tlsRoute.parentRefs: a Gateway with a listener in Passthrough mode" }}
{{- end }}
{{- $served := .Capabilities.APIVersions }}
{{- $hasOnlyAlpha := and ($served.Has "gateway.networking.k8s.io/v1alpha2/TLSRoute") (not ($served.Has "gateway.networking.k8s.io/v1/TLSRoute")) }}
apiVersion: gateway.networking.k8s.io/{{ .Values.tlsRoute.version | default ($hasOnlyAlpha | ternary "v1alpha2" "v1") }}
kind: TLSRoute
metadata:
  name: {{ include "countersign.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "countersign.labels" . | nindent 4 }}
spec:
  parentRefs: {{- toYaml .Values.tlsRoute.parentRefs | nindent 4 }}
  hostnames: {{- toYaml $hosts | nindent 4 }}
  rules:
    - backendRefs:
        - name: {{ include "countersign.name" . }}
          port: {{ .Values.service.port }}
{{- end }}
{{- if .Values.route.enabled }}
---
apiVersion: route.openshift.io/v1
kind: Route
metadata:
  name: {{ include "countersign.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "countersign.labels" . | nindent 4 }}
  {{- with .Values.route.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  host: {{ first $hosts | quote }}
  to:
    kind: Service
    name: {{ include "countersign.name" . }}
  port:
    targetPort: tls-grpc
  tls:
    termination: passthrough
{{- end }}
