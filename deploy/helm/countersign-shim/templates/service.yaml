apiVersion: v1
kind: Service
metadata: {{- include "countersign-shim.metadata" . | nindent 2 }}
spec:
  selector: {{- include "countersign-shim.selector" . | nindent 4 }}
  ports:
    {{- if not .Values.noWebhook }}
    - name: https
      port: 443
      targetPort: https
    {{- end }}
    - name: http
      port: 8080
      targetPort: http
