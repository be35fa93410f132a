{{- $it := list . "worker" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "heddle.name" . }}-worker
  labels:
    {{- include "heddle.labels" $it | nindent 4 }}
spec:
  {{- if not (kindIs "invalid" .Values.worker.replicas) }}
  replicas: {{ .Values.worker.replicas }}
  {{- end }}
  # A new worker joins before an old one drains, so the work has somewhere to go.
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  minReadySeconds: 10
  selector:
    matchLabels:
      {{- include "heddle.selector" $it | nindent 6 }}
  template:
    {{- include "heddle.pod" $it | nindent 4 }}
