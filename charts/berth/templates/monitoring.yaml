{{- $labels := merge (include "berth.labels" (list . "server") | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "berth.name" . }}
  labels: {{ toJson $labels }}
spec:
  namespaceSelector:
    matchNames: {{ list .Release.Namespace (include "berth.jobNamespace" .) | uniq | toJson }}
  selector:
    matchLabels: { app.kubernetes.io/instance: {{ quote .Release.Name }} }
  podMetricsEndpoints:
    - port: metrics
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "berth.name" . }}
  labels: {{ toJson $labels }}
spec: {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
