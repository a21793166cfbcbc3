{{- $volume := .Values.spool.persistence }}
apiVersion: apps/v1
{{- /* One process locks a state folder, so replicas cannot share a claim. */}}
kind: {{ $volume.enabled | ternary "StatefulSet" "Deployment" }}
metadata: {{- include "countersign-shim.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if $volume.enabled }}
  serviceName: countersign-shim
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $volume.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ quote $volume.size }}
  {{- else }}
  strategy:
    rollingUpdate:
      {{- /* On the node's network a new Pod needs its ports, which an old one must give up first. */}}
      maxSurge: {{ .Values.hostNetwork | ternary 0 1 }}
      maxUnavailable: {{ .Values.hostNetwork | ternary 1 0 }}
  {{- end }}
  selector:
    matchLabels: {{- include "countersign-shim.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "countersign-shim.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: countersign-shim
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      # They would put COUNTERSIGN_* variables beside ours.
      enableServiceLinks: false
      # 5 s of preStop, 10 s for requests, 15 s for the spool, and 5 s to give up the lease.
      terminationGracePeriodSeconds: 40
      securityContext: {{- include "countersign-shim.podSecurityContext" . | nindent 8 }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- include "countersign-shim.placement" . | nindent 6 }}
      containers:
        - name: shim
          image: {{ include "countersign-shim.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --join=/etc/countersign-shim/join.yaml
            - --state-dir=/var/lib/countersign-shim/state
            - --namespace={{ .Release.Namespace }}
            - --owner=countersign-shim
            - --http-listen=0.0.0.0:{{ include "countersign-shim.httpPort" . }}
            - --log-format={{ .Values.logFormat }}
            {{- if .Values.noWebhook }}
            - --no-webhook
            {{- else }}
            - --listen=0.0.0.0:{{ include "countersign-shim.webhookPort" . }}
            - --service=countersign-shim
            - --spool-bytes={{ int64 .Values.spool.bytes }}
            {{- if .Values.forwardPullSecrets }}
            - --forward-pull-secrets
            {{- end }}
            {{- end }}
            {{- if .Values.noInventory }}
            - --no-inventory
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: COUNTERSIGN_STATE_ENDS_WITH_POD
              value: {{ not $volume.enabled | quote }}
          {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            {{- if not .Values.noWebhook }}
            - name: https
              containerPort: {{ include "countersign-shim.webhookPort" . }}
            {{- end }}
            - name: http
              containerPort: {{ include "countersign-shim.httpPort" . }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # The API server goes on calling until it hears that the Pod has left the Service.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: join, mountPath: /etc/countersign-shim, readOnly: true}
            - {name: state, mountPath: /var/lib/countersign-shim}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: join
          secret:
            secretName: {{ .Values.existingSecret | default "countersign-shim-join" | quote }}
            items:
              - {key: join.yaml, path: join.yaml}
        {{- if not $volume.enabled }}
        - {name: state, emptyDir: {}}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
