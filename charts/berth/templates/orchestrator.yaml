{{- $own := .Values.orchestrator }}
{{- if $own.replicas }}
{{- $name := printf "%s-orchestrator" (include "berth.name" .) }}
{{- $labels := include "berth.labels" (list . "orchestrator") }}
{{- $jobs := include "berth.jobNamespace" . }}
{{- $isSidecar := eq .Values.isolation "sidecar" }}
{{- if and $isSidecar $own.nodeCache }}{{ fail "orchestrator.nodeCache needs the isolation container" }}{{ end }}
{{- if and $isSidecar .Values.runners.privileged }}{{ fail "runners.privileged needs the isolation container" }}{{ end }}
{{- $spec := dict "terminationGracePeriodSeconds" (include "berth.runnerGrace" . | int) "imagePullSecrets" .Values.images.pullSecrets }}
{{- $template := mustMergeOverwrite (dict "spec" $spec) (deepCopy $own.podTemplate) (dict "metadata" (dict "labels" (include "berth.labels" (list . "runner") | fromYaml))) }}
{{- $containers := $template.spec.containers | default list }}
{{- range $wanted := $isSidecar | ternary (list "runner" "agent") (list "runner") }}
{{- $found := dict }}
{{- range $containers }}{{ if eq .name $wanted }}{{ $found = . }}{{ end }}{{ end }}
{{- if not $found }}{{ $found = dict "name" $wanted }}{{ $containers = append $containers $found }}{{ end }}
{{- $_ := set $found "imagePullPolicy" ($found.imagePullPolicy | default $.Values.images.pullPolicy) }}
{{- end }}
{{- $_ := set $template.spec "containers" $containers }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
---
# It owns the Jobs, so that they go with the release.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "berth.name" . }}-jobs
  namespace: {{ quote $jobs }}
  labels: {{- $labels | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote $jobs }}
  labels: {{- $labels | nindent 4 }}
rules:
  - { apiGroups: [batch], resources: [jobs], verbs: [create, get, list, delete] }
  # It creates pods only in a dry run, to learn whether a Job's would be refused.
  - { apiGroups: [""], resources: [pods], verbs: [create, list, watch] }
  # Only an event says why a node cannot start a pod.
  - { apiGroups: [""], resources: [events], verbs: [list] }
  - { apiGroups: [""], resources: [secrets], verbs: [create] }
  - { apiGroups: [""], resources: [configmaps], resourceNames: [{{ include "berth.name" . }}-jobs], verbs: [get] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote $jobs }}
  labels: {{- $labels | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }} }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }} }
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
data:
  pod.yaml: {{ toYaml $template | quote }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $own.replicas }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations: { berth/pod-template: {{ toYaml $template | sha256sum | quote }} }
    spec:
      serviceAccountName: {{ $name }}
      {{- include "berth.placement" (list . $own) | nindent 6 }}
      # A request to Kubernetes that is under way may take a minute.
      terminationGracePeriodSeconds: 75
      containers:
        - name: orchestrator
          image: {{ quote .Values.images.server }}
          imagePullPolicy: {{ .Values.images.pullPolicy }}
          args:
            - self-hosted-runner
            - orchestrator
            - --api-url={{ include "berth.url" . }}
            - --max-runners={{ int $own.maxRunners }}
            - --min-idle={{ int $own.minIdle }}
            - kubernetes
            - --namespace={{ $jobs }}
            - --image={{ .Values.images.runner }}
            - --pod-template=/etc/berth/pod.yaml
            - --owner-config-map={{ include "berth.name" . }}-jobs
            {{- if $isSidecar }}
            - --session-image={{ .Values.images.session }}
            {{- end }}
            {{- if .Values.runners.privileged }}
            - --privileged
            {{- end }}
            {{- with $own.nodeCache }}
            - {{ printf "--node-cache=%s" . | quote }}
            {{- end }}
            - --
            {{- include "berth.runnerArgs" . | nindent 12 }}
          env: {{- include "berth.poolSecretVariable" . | nindent 12 }}
          {{- include "berth.probes" . | nindent 10 }}
          resources: {{ toJson $own.resources }}
          securityContext: {{- include "berth.unprivileged" . | nindent 12 }}
          volumeMounts:
            - { name: template, mountPath: /etc/berth, readOnly: true }
      volumes:
        - name: template
          configMap: { name: {{ $name }} }
{{- end }}
