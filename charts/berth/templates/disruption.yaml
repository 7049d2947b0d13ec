{{- range $part, $component := dict "server" "server" "orchestrator" "orchestrator" "fleet" "runner" }}
{{- if gt (int (get $.Values $part).replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "berth.name" $ }}-{{ $part }}
  labels: {{- include "berth.labels" (list $ $component) | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "berth.labels" (list $ $component) | nindent 6 }}
      {{- if eq $part "fleet" }}
      berth/kind: fleet
      {{- end }}
{{- end }}
{{- end }}
