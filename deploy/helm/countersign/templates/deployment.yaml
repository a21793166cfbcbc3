{{- $name := include "countersign.name" . }}
{{- if not .Values.advertiseUrls }}
{{- fail "set advertiseUrls to where shims reach the service, as in --set 'advertiseUrls={https://countersign.example.com}'" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "countersign.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels: {{- include "countersign.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "countersign.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        # The URL is read only at start, so a new one must replace the Pods.
        checksum/database: {{ toJson .Values.database | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: false
      # They would put COUNTERSIGN_* variables beside ours.
      enableServiceLinks: false
      # 5 s of preStop, up to 10 s to send connections away, and 10 s for calls in progress.
      terminationGracePeriodSeconds: 40
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- include "countersign.placement" . | nindent 6 }}
      containers:
        - name: countersign
          image: {{ include "countersign.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --listen=0.0.0.0:7443
            - --http-listen=0.0.0.0:7080
            - {{ printf "--advertise-url=%s" (join "," .Values.advertiseUrls) | quote }}
            - --admin-token-file=/etc/countersign/admin/token
            - --log-format={{ .Values.logFormat }}
            {{- if .Values.tls.existingSecret }}
            - --tls-cert=/etc/countersign/tls/tls.crt
            - --tls-key=/etc/countersign/tls/tls.key
            - --tls-ca=/etc/countersign/tls/ca.crt
            {{- end }}
            {{- if (.Values.web).url }}
            - --web-listen=0.0.0.0:7081
            - {{ printf "--web-url=%s" (.Values.web).url | quote }}
            {{- with include "countersign.webProxies" . }}
            - {{ printf "--web-proxy=%s" . | quote }}
            {{- end }}
            {{- if (.Values.web).tlsSecret }}
            - --web-tls-cert=/etc/countersign/web/tls.crt
            - --web-tls-key=/etc/countersign/web/tls.key
            {{- end }}
            {{- end }}
            {{- if .Values.dockerConfig.existingSecret }}
            - --docker-config=/etc/countersign/docker/config.json
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: COUNTERSIGN_DATABASE_URL
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.database.existingSecret | default (printf "%s-database" $name) | quote }}
                  key: {{ .Values.database.key | quote }}
            # By these a shim in this cluster knows the service's namespace, and leaves it alone.
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - name: COUNTERSIGN_POD
              value: $(POD_NAMESPACE)/$(POD_NAME)/$(POD_UID)
            # Not a flag, so that commands run by `kubectl exec` find admin.yaml too.
            - name: COUNTERSIGN_DATA_DIR
              value: /var/lib/countersign
            # Credential helpers keep caches and logs there.
            - name: HOME
              value: /home/countersign
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: grpc
              containerPort: 7443
            - name: http
              containerPort: 7080
            {{- if (.Values.web).url }}
            - name: web
              containerPort: 7081
            {{- end }}
          # The port answers only after the migrations, which get ten minutes.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # SIGTERM closes the listener, so the Pod must have left the Service by then.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/countersign}
            - {name: home, mountPath: /home/countersign}
            - {name: tmp, mountPath: /tmp}
            - {name: admin, mountPath: /etc/countersign/admin, readOnly: true}
            {{- if .Values.tls.existingSecret }}
            - {name: tls, mountPath: /etc/countersign/tls, readOnly: true}
            {{- end }}
            {{- if (.Values.web).tlsSecret }}
            - {name: web, mountPath: /etc/countersign/web, readOnly: true}
            {{- end }}
            {{- if .Values.dockerConfig.existingSecret }}
            - {name: docker, mountPath: /etc/countersign/docker, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - name: admin
          secret:
            secretName: {{ .Values.adminToken.existingSecret | default (printf "%s-admin" $name) | quote }}
            items:
              - {key: {{ .Values.adminToken.key | quote }}, path: token}
        {{- with .Values.tls.existingSecret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
        {{- end }}
        {{- with (.Values.web).tlsSecret }}
        - name: web
          secret:
            secretName: {{ quote . }}
        {{- end }}
        {{- with .Values.dockerConfig.existingSecret }}
        - name: docker
          secret:
            secretName: {{ quote . }}
            items:
              - {key: {{ $.Values.dockerConfig.key | quote }}, path: config.json}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
