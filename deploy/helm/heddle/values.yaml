image:
  # Build it as docs/deploying.md describes, and push it to your registry.
  repository: heddle
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# A Secret with am.pem and worker.pem from `heddle cluster init`. Each pod mounts only its own.
keysSecret: heddle-keys

# Every AM and worker mounts the store. It needs ReadWriteMany, hard links, and writes that every
# node sees at once.
store:
  # Without one, the chart makes a claim, which `helm uninstall` leaves in place.
  existingClaim: ""
  storageClass: ""
  size: 20Gi

# Replace it with the user and groups that may use your volumes.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault

am:
  # One leads, and the others stand by.
  replicas: 2
  # Any flag of `heddle am`, with underscores: retain_for: 7d
  settings:
    log_format: json
    # The web UI, on loopback, for `kubectl port-forward`.
    http: 7780
  # Each AM has a UDP Service of its own, since a client must be able to dial them all.
  service:
    type: ClusterIP
    annotations: {}
  resources:
    requests: { cpu: 500m, memory: 512Mi }
    limits: { memory: 2Gi }
  env: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  # The default prefers a node for each AM.
  affinity: {}

worker:
  # Set it to null to leave the number to an autoscaler.
  replicas: 2
  # Any flag of `heddle worker`, with underscores. Unless `zone` is here, a worker's is its node.
  settings:
    log_format: json
    slots: 2
  # How long a terminating worker may take to move its work away.
  drainSeconds: 60
  # A Secret with a key for each secret that jobs may name.
  jobSecrets: ""
  # The volume for shuffle data, keyed state and compiled plugins.
  scratch:
    emptyDir: {}
  resources:
    requests: { cpu: "2", memory: 4Gi }
    limits: { memory: 4Gi }
  env: []
  # Jobs' inputs and outputs, which every worker must have at the same path.
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  # The default prefers a node for each worker.
  affinity: {}
