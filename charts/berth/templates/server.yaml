{{- $name := include "berth.name" . }}
{{- $labels := include "berth.labels" (list . "server") }}
{{- $server := .Values.server }}
{{- if and $server.databaseSecret (not $server.blobUrl) }}{{ fail "server.databaseSecret needs server.blobUrl" }}{{ end }}
{{- if and (gt (int $server.replicas) 1) (not $server.databaseSecret) }}
{{- fail "more than one server needs server.databaseSecret and server.blobUrl" }}
{{- end }}
{{- $ingressUrl := printf "%s://%s" (empty .Values.ingress.tlsSecret | ternary "http" "https") .Values.ingress.host }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}-server
  labels: {{- $labels | nindent 4 }}
  annotations: {{ toJson $server.serviceAccountAnnotations }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  {{- with $server.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector: {{- $labels | nindent 4 }}
  ports:
    - { name: http, port: 7000, targetPort: http }
{{- if not $server.databaseSecret }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
  {{- if $server.volume.keep }}
  annotations: { helm.sh/resource-policy: keep }
  {{- end }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $server.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: { storage: {{ quote $server.volume.size }} }
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-server
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $server.replicas }}
  # One process at a time may have SQLite's folder. Sessions go on through a gap shorter than their leases.
  strategy: { type: {{ empty $server.databaseSecret | ternary "Recreate" "RollingUpdate" }} }
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}-server
      {{- include "berth.placement" (list . $server) | nindent 6 }}
      securityContext: { fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
      containers:
        - name: server
          image: {{ quote .Values.images.server }}
          imagePullPolicy: {{ .Values.images.pullPolicy }}
          args:
            - server
            - --listen=0.0.0.0:7000
            - --isolation={{ .Values.isolation }}
            - --owner-token-file=/etc/berth/owner-token
            - --default-pool-secret-file=/etc/berth/pool-secret
            - --sealing-key-file=/etc/berth/sealing-key
            - {{ $server.publicUrl | default (.Values.ingress.enabled | ternary $ingressUrl (include "berth.url" .)) | printf "--public-url=%s" | quote }}
            - --allow-host={{ (include "berth.url" . | urlParse).hostname }}
            {{- if .Values.ingress.enabled }}
            - {{ ($ingressUrl | urlParse).hostname | printf "--allow-host=%s" | quote }}
            {{- end }}
            {{- with $server.previewDomain }}
            - {{ printf "--preview-domain=%s" . | quote }}
            {{- end }}
            {{- with $server.blobUrl }}
            - {{ printf "--blob-url=%s" . | quote }}
            {{- end }}
            {{- range $server.args }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- with $server.databaseSecret }}
            - name: BERTH_DATABASE_URL
              valueFrom:
                secretKeyRef: { name: {{ quote . }}, key: url }
            # Replicas pass each other the streams of `berth exec` and the like, on the same port.
            - name: BERTH_REPLICA_ADDRESS
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            {{- end }}
            {{- range $server.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - { name: http, containerPort: 7000 }
          # /readyz fails while the database is away, which a restart would not mend. /healthz also fails on a full
          # disk, when the server must still get the requests that delete sessions.
          startupProbe:
            tcpSocket: { port: http }
            periodSeconds: 1
            failureThreshold: 600
          livenessProbe:
            tcpSocket: { port: http }
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 5
          {{- if $server.databaseSecret }}
          # The Service takes a moment to stop sending it requests.
          lifecycle:
            preStop:
              sleep: { seconds: 5 }
          {{- end }}
          resources: {{ toJson $server.resources }}
          securityContext: {{- include "berth.unprivileged" . | nindent 12 }}
          volumeMounts:
            - { name: data, mountPath: /var/lib/berth }
            - { name: secrets, mountPath: /etc/berth, readOnly: true }
      volumes:
        - name: secrets
          secret: { secretName: {{ include "berth.secret" . | quote }}, defaultMode: 288 }
        - name: data
          {{- if $server.databaseSecret }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim: { claimName: {{ $name }} }
          {{- end }}
