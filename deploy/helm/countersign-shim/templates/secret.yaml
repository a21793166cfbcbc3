{{- if eq (empty .Values.join) (empty .Values.existingSecret) }}
{{- fail "give one of --set-file join=FILE and existingSecret; `countersign cluster add NAME --out FILE` writes the file" }}
{{- end }}
{{- with .Values.join }}
{{- if not (fromYaml .).cluster }}
{{- fail "join is not a join file's text; use --set-file join=FILE with what `countersign cluster add` wrote" }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: countersign-shim-join
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "countersign-shim.labels" $ | nindent 4 }}
data:
  join.yaml: {{ b64enc . | quote }}
{{- end }}
