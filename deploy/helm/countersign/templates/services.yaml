apiVersion: v1
kind: Service
metadata:
  name: {{ include "countersign.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "countersign.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- if eq .Values.service.type "LoadBalancer" }}
  {{- with .Values.service.loadBalancerClass }}
  loadBalancerClass: {{ . | quote }}
  {{- end }}
  {{- with .Values.service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- end }}
  selector: {{- include "countersign.selector" . | nindent 4 }}
  ports:
    # A mesh would take a port named grpc for plain text.
    - name: tls-grpc
      port: {{ .Values.service.port }}
      targetPort: grpc
---
# /metrics has no TLS and needs no token, so it stays off the load balancer.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "countersign.name" . }}-http
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "countersign.labels" . | nindent 4 }}
spec:
  selector: {{- include "countersign.selector" . | nindent 4 }}
  ports:
    - name: http
      port: 7080
      targetPort: http
