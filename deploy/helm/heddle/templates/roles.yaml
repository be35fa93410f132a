{{- range $role := list "am" "worker" }}
{{- $it := list $ $role }}
{{- $name := printf "%s-%s" (include "heddle.name" $) $role }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels:
    {{- include "heddle.labels" $it | nindent 4 }}
data:
  {{ $role }}.toml: |
    {{- include "heddle.config" $it | trim | nindent 4 }}
---
# Headless, so that it names each pod: QUIC connections must not be balanced between them.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels:
    {{- include "heddle.labels" $it | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "heddle.selector" $it | nindent 4 }}
  ports:
    - { name: quic, port: {{ eq $role "am" | ternary 7700 7701 }}, protocol: UDP }
    - { name: metrics, port: {{ eq $role "am" | ternary 7790 7791 }}, protocol: TCP }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels:
    {{- include "heddle.labels" $it | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "heddle.selector" $it | nindent 6 }}
{{- end }}
