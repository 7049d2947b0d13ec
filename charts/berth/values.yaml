# images/build.sh makes these. Push them to a registry of your own.
images:
  server: localhost/berth-server:latest
  runner: localhost/berth-runner:latest
  # The agent's container, with the isolation sidecar.
  session: localhost/berth-session:latest
  pullPolicy: IfNotPresent
  pullSecrets: []

# container: a pod makes each sandbox, in a user namespace of its own. sidecar: the sandbox is a container of the pod.
isolation: container

# A Secret with owner-token, pool-secret and sealing-key, each from `openssl rand -hex 32`.
# If it is empty, the chart makes one and keeps it through upgrades. Set it wherever `helm template` renders the chart.
existingSecret: ""

server:
  # More than one needs databaseSecret and blobUrl.
  replicas: 1
  # The address in links to sessions. By default the ingress's.
  publicUrl: ""
  # Previews are served at PORT-ID.DOMAIN, and the ingress gets a rule for *.DOMAIN. If it is empty, there are none.
  previewDomain: ""
  # A Secret whose key url names a PostgreSQL database. If it is empty, records are in SQLite on the volume.
  databaseSecret: ""
  # s3://BUCKET[/PREFIX]. If it is empty, layers are on the volume.
  blobUrl: ""
  volume:
    size: 100Gi
    storageClass: ""
    # Whether it and the chart's Secret outlast `helm uninstall`.
    keep: true
  clusterIP: ""
  # For a cloud identity that may use the bucket.
  serviceAccountAnnotations: {}
  args: []
  env: []
  resources:
    requests: { cpu: 100m, memory: 128Mi }
  nodeSelector: {}
  tolerations: []

# Starts one Job for each session.
orchestrator:
  replicas: 1
  maxRunners: 50
  minIdle: 0
  # An existing namespace for the Jobs. In the release's own, the orchestrator could mount the server's Secret in one.
  namespace: ""
  # A folder of each node in which its pods share unpacked images and snapshots. Not for the isolation sidecar.
  nodeCache: ""
  # The metadata and spec of each pod. Its containers are runner, and with the isolation sidecar also agent.
  podTemplate: {}
  resources:
    requests: { cpu: 20m, memory: 32Mi }
  nodeSelector: {}
  tolerations: []

# Runners that stay, and each hold several sandboxes. Not for the isolation sidecar.
fleet:
  replicas: 0
  capacity: 8
  env: []
  resources: {}
  nodeSelector: {}
  tolerations: []

# Of every runner, in a Job or in the fleet.
runners:
  # For the isolation container on a cluster with no user namespaces, which need Kubernetes 1.33, Linux 6.3, and
  # containerd 2 or CRI-O. A privileged pod is root on its node.
  privileged: false
  # How long a pod that is told to stop lets a turn go on. Its grace period is this and two minutes.
  drainWaitSeconds: 60
  args: []

networkPolicy:
  enabled: true
  # Who may reach the server besides berth's own pods, as NetworkPolicy peers. If it is empty, anyone.
  serverFrom: []
  # Where runners may not connect.
  blockedCidrs: [169.254.0.0/16]

ingress:
  enabled: false
  host: ""
  className: ""
  tlsSecret: ""
  # The certificate for *.server.previewDomain. By default tlsSecret, which must then cover it.
  previewTlsSecret: ""
  # Layers are large, and events are streamed: the controller must neither limit nor buffer bodies.
  annotations: {}

# These need the Prometheus operator.
monitoring:
  podMonitor: false
  alerts: false
  labels: {}
