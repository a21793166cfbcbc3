{{- /* `helm upgrade --reuse-values` does not bring new defaults. */}}
{{- if .Values.web }}
{{- $name := printf "%s-web" (include "countersign.name" .) }}
{{- $web := .Values.web }}
{{- $hasRoute := or $web.ingress.enabled $web.httpRoute.enabled }}
{{- if and (not $web.url) (or $hasRoute $web.proxies $web.tlsSecret) }}
{{- fail "set web.url to where people open the page, as in --set web.url=https://countersign.example.com" }}
{{- end }}
{{- if and $hasRoute $web.tlsSecret }}
{{- fail "an Ingress or an HTTPRoute ends TLS itself; remove web.tlsSecret, and for an Ingress give web.ingress.tlsSecret" }}
{{- end }}
{{- if $web.url }}
{{- $url := urlParse $web.url }}
{{- if and $hasRoute (trimAll "/" $url.path) }}
{{- fail "the chart's Ingress and HTTPRoute serve the page at the root of its host; remove the path from web.url" }}
{{- end }}
{{- $hasTls := or $web.tlsSecret (not (include "countersign.webProxies" .)) }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "countersign.labels" . | nindent 4 }}
spec:
  selector: {{- include "countersign.selector" . | nindent 4 }}
  ports:
    - name: {{ if $hasTls }}https{{ else }}http-web{{ end }}
      port: {{ if $hasTls }}443{{ else }}80{{ end }}
      targetPort: web
{{- if $web.ingress.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "countersign.labels" . | nindent 4 }}
  {{- with $web.ingress.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with $web.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote $url.hostname }}]
      {{- with $web.ingress.tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote $url.hostname }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ $name }}, port: {number: 80}}
{{- end }}
{{- if $web.httpRoute.enabled }}
{{- if not $web.httpRoute.parentRefs }}
{{- fail "web.httpRoute.enabled needs web.httpRoute.parentRefs: a Gateway with an HTTPS listener" }}
{{- end }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "countersign.labels" . | nindent 4 }}
spec:
  parentRefs: {{- toYaml $web.httpRoute.parentRefs | nindent 4 }}
  hostnames: [{{ quote $url.hostname }}]
  rules:
    - backendRefs:
        - {name: {{ $name }}, port: 80}
{{- end }}
{{- end }}
{{- end }}
