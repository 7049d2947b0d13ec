{{- $own := .Values.fleet }}
{{- if $own.replicas }}
{{- if eq .Values.isolation "sidecar" }}{{ fail "fleet.replicas needs the isolation container" }}{{ end }}
{{- $labels := printf "%s\nberth/kind: fleet" (include "berth.labels" (list . "runner")) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "berth.name" . }}-fleet
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $own.replicas }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- if not .Values.runners.privileged }}
      hostUsers: false
      {{- end }}
      {{- include "berth.placement" (list . $own) | nindent 6 }}
      terminationGracePeriodSeconds: {{ include "berth.runnerGrace" . }}
      containers:
        - name: runner
          image: {{ quote .Values.images.runner }}
          imagePullPolicy: {{ .Values.images.pullPolicy }}
          args:
            - --api-url={{ include "berth.url" . }}
            - --isolation=container
            - --persistent
            {{- if not .Values.runners.privileged }}
            - --require-user-namespace
            {{- end }}
            - --capacity={{ int $own.capacity }}
            {{- include "berth.runnerArgs" . | nindent 12 }}
          env:
            {{- include "berth.poolSecretVariable" . | nindent 12 }}
            {{- range $own.env }}
            - {{ toJson . }}
            {{- end }}
          {{- include "berth.probes" . | nindent 10 }}
          resources: {{ toJson $own.resources }}
          {{- if .Values.runners.privileged }}
          securityContext: { privileged: true }
          {{- else }}
          securityContext:
            capabilities: { add: [SYS_ADMIN] }
            procMount: Unmasked
            seccompProfile: { type: Unconfined }
            appArmorProfile: { type: Unconfined }
          {{- end }}
          volumeMounts:
            - { name: data, mountPath: /var/lib/berth }
      volumes:
        - { name: data, emptyDir: {} }
{{- end }}
