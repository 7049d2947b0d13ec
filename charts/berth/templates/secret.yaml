{{- if not .Values.existingSecret }}
{{- $stored := (lookup "v1" "Secret" .Release.Namespace (include "berth.name" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "berth.name" . }}
  labels: {{- include "berth.labels" (list . "server") | nindent 4 }}
  {{- if or .Values.server.volume.keep .Values.server.databaseSecret }}
  # Records that outlast the release cannot be opened without its sealing key.
  annotations: { helm.sh/resource-policy: keep }
  {{- end }}
data:
  {{- range list "owner-token" "pool-secret" "sealing-key" }}
  {{ . }}: {{ get $stored . | default (randBytes 32 | sha256sum | b64enc) }}
  {{- end }}
{{- end }}
