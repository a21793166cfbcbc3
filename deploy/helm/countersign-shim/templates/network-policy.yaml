{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "countersign-shim.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "countersign-shim.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- if not .Values.noWebhook }}
    {{- if not .Values.networkPolicy.webhookFrom }}
    {{- fail "networkPolicy.enabled needs networkPolicy.webhookFrom: the peers from which the API server calls webhooks" }}
    {{- end }}
    # By name, so that it holds for old and new Pods while a port changes.
    - ports:
        - port: https
      from: {{- toYaml .Values.networkPolicy.webhookFrom | nindent 8 }}
    {{- end }}
    - ports:
        - port: http
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
