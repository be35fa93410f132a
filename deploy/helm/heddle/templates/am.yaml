{{- $it := list . "am" }}
{{- $name := printf "%s-am" (include "heddle.name" .) }}
{{- if lt (int .Values.am.replicas) 1 }}
{{- fail "am.replicas must be at least 1" }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels:
    {{- include "heddle.labels" $it | nindent 4 }}
spec:
  replicas: {{ .Values.am.replicas }}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  # Cluster DNS may give a replaced pod's old address for this long. The next AM stays until then.
  minReadySeconds: 30
  selector:
    matchLabels:
      {{- include "heddle.selector" $it | nindent 6 }}
  template:
    {{- include "heddle.pod" $it | nindent 4 }}
{{- range until (int .Values.am.replicas) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-{{ . }}
  labels:
    {{- include "heddle.labels" $it | nindent 4 }}
  annotations: {{ toJson $.Values.am.service.annotations }}
spec:
  type: {{ $.Values.am.service.type }}
  selector:
    statefulset.kubernetes.io/pod-name: {{ $name }}-{{ . }}
  ports:
    - { name: quic, port: 7700, protocol: UDP }
{{- end }}
