{{- $name := include "berth.name" . }}
{{- $server := include "berth.labels" (list . "server") }}
{{- with .Values.ingress }}
{{- if .enabled }}
{{- $previews := empty $.Values.server.previewDomain | ternary "" (printf "*.%s" $.Values.server.previewDomain) }}
{{- if and .previewTlsSecret (not .tlsSecret) }}{{ fail "ingress.previewTlsSecret needs ingress.tlsSecret" }}{{ end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ $name }}
  labels: {{- $server | nindent 4 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .tlsSecret }}
  tls:
    - { hosts: [{{ quote .host }}], secretName: {{ quote .tlsSecret }} }
    {{- if $previews }}
    - { hosts: [{{ quote $previews }}], secretName: {{ .previewTlsSecret | default .tlsSecret | quote }} }
    {{- end }}
  {{- end }}
  rules:
    {{- range list (required "an ingress needs ingress.host" .host) $previews | compact }}
    - host: {{ quote . }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: { name: {{ $name }}, port: { name: http } }
    {{- end }}
{{- end }}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
{{- $namespaces := list .Release.Namespace (include "berth.jobNamespace" .) | uniq }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-server
  labels: {{- $server | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- $server | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 7000 }]
      {{- with .Values.networkPolicy.serverFrom }}
      from:
        - podSelector:
            matchLabels: { app.kubernetes.io/instance: {{ quote $.Release.Name }} }
          namespaceSelector:
            matchExpressions:
              - { key: kubernetes.io/metadata.name, operator: In, values: {{ toJson $namespaces }} }
        {{- toYaml . | nindent 8 }}
      {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-orchestrator
  labels: {{- include "berth.labels" (list . "orchestrator") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "berth.labels" (list . "orchestrator") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 8080 }]
{{- range $namespaces }}
---
# The proxy decides what a session reaches. This only backs it up.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-runners
  namespace: {{ quote . }}
  labels: {{- include "berth.labels" (list $ "runner") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "berth.labels" (list $ "runner") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{ port: 8080 }]
  egress:
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    - to:
        - ipBlock: { cidr: 0.0.0.0/0, except: {{ toJson $.Values.networkPolicy.blockedCidrs }} }
        - ipBlock: { cidr: "2000::/3" }
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: {{ quote $.Release.Namespace }} }
          podSelector:
            matchLabels: {{- $server | nindent 14 }}
{{- end }}
{{- end }}
