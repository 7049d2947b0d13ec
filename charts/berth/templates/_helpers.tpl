{{- define "berth.name" -}}
{{ contains "berth" .Release.Name | ternary .Release.Name (printf "%s-berth" .Release.Name) | trunc 48 | trimSuffix "-" }}
{{- end }}

{{- define "berth.secret" -}}
{{ .Values.existingSecret | default (include "berth.name" .) }}
{{- end }}

{{- define "berth.jobNamespace" -}}
{{ .Values.orchestrator.namespace | default .Release.Namespace }}
{{- end }}

{{- define "berth.url" -}}
http://{{ .Values.server.clusterIP | default (printf "%s.%s.svc" (include "berth.name" .) .Release.Namespace) }}:7000
{{- end }}

{{/* Takes the context and a component. Runners in Jobs and in the fleet differ only in berth/kind. */}}
{{- define "berth.labels" -}}
app.kubernetes.io/name: berth-{{ index . 1 }}
app.kubernetes.io/instance: {{ (index . 0).Release.Name | quote }}
{{- end }}

{{/* The runner's own part of a drain takes 95 seconds. */}}
{{- define "berth.runnerGrace" -}}
{{ add .Values.runners.drainWaitSeconds 120 }}
{{- end }}

{{- define "berth.runnerArgs" -}}
{{ concat (list (printf "--drain-wait-sec=%d" (int .Values.runners.drainWaitSeconds))) .Values.runners.args | toYaml }}
{{- end }}

{{/* Takes the context and a component's values. */}}
{{- define "berth.placement" -}}
imagePullSecrets: {{ toJson (index . 0).Values.images.pullSecrets }}
nodeSelector: {{ toJson (index . 1).nodeSelector }}
tolerations: {{ toJson (index . 1).tolerations }}
enableServiceLinks: false
{{- end }}

{{- define "berth.unprivileged" -}}
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: { drop: [ALL] }
seccompProfile: { type: RuntimeDefault }
{{- end }}

{{- define "berth.poolSecretVariable" -}}
- name: SELF_HOSTED_RUNNER_ENVIRONMENT_SECRET
  valueFrom:
    secretKeyRef: { name: {{ include "berth.secret" . | quote }}, key: pool-secret }
{{- end }}

{{- define "berth.probes" -}}
ports:
  - { name: metrics, containerPort: 8080 }
startupProbe:
  httpGet: { path: /healthz, port: metrics }
  periodSeconds: 1
  failureThreshold: 600
livenessProbe:
  httpGet: { path: /healthz, port: metrics }
  timeoutSeconds: 10
{{- end }}
