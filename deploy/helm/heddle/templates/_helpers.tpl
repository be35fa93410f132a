{{/* Short enough for a StatefulSet's pods and their labels. */}}
{{- define "heddle.name" -}}
{{- $name := contains "heddle" .Release.Name | ternary .Release.Name (printf "%s-heddle" .Release.Name) -}}
{{- $name | trunc 44 | trimSuffix "-" -}}
{{- end }}

{{/* These take a list of the root context and a role: am, worker or store. */}}
{{- define "heddle.selector" -}}
app.kubernetes.io/name: heddle
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "heddle.labels" -}}
{{ include "heddle.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* A role's config file. Helm's own toToml would write whole numbers as 2.0. */}}
{{- define "heddle.config" -}}
{{- $root := first . }}
{{- $role := last . }}
{{- $name := include "heddle.name" $root }}
{{- $own := get $root.Values $role }}
{{- $fixed := dict "identity" (printf "/etc/heddle/keys/%s.pem" $role) }}
{{- if eq $role "am" }}
{{- $fixed = merge $fixed (dict "listen" "0.0.0.0:7700" "metrics" "0.0.0.0:7790" "store" "/var/lib/heddle/store") }}
{{- else }}
{{- $ams := list }}
{{- range until (int $root.Values.am.replicas) }}
{{- $ams = append $ams (printf "%s-am-%d.%s-am:7700" $name . $name) }}
{{- end }}
{{- $fixed = merge $fixed (dict "listen" "0.0.0.0:7701" "metrics" "0.0.0.0:7791" "am" $ams) }}
{{- $fixed = merge $fixed (dict "dir" "/tmp/worker" "cache" "/tmp/cache" "drain_timeout" (printf "%ds" (int $own.drainSeconds))) }}
{{- if $own.jobSecrets }}
{{- $fixed = set $fixed "secrets" "/etc/heddle/secrets" }}
{{- end }}
{{- end }}
{{- range $key, $_ := $own.settings }}
{{- if hasKey $fixed (replace "-" "_" $key) }}
{{- fail (printf "%s.settings.%s is set by the chart, whose other parts depend on it" $role $key) }}
{{- end }}
{{- end }}
{{- range $key, $value := merge $fixed $own.settings }}
{{ $key }} = {{ toJson $value }}
{{- end }}
{{- end }}

{{- define "heddle.pod" -}}
{{- $root := first . }}
{{- $role := last . }}
{{- $name := include "heddle.name" $root }}
{{- $values := $root.Values }}
{{- $own := get $values $role }}
{{- $isAm := eq $role "am" -}}
metadata:
  labels:
    {{- include "heddle.labels" . | nindent 4 }}
  annotations:
    checksum/config: {{ include "heddle.config" . | sha256sum | quote }}
    prometheus.io/scrape: "true"
    prometheus.io/port: {{ ternary 7790 7791 $isAm | quote }}
    {{- with $own.podAnnotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  automountServiceAccountToken: false
  enableServiceLinks: false
  terminationGracePeriodSeconds: {{ if $isAm }}30{{ else }}{{ add $own.drainSeconds 15 }}{{ end }}
  securityContext: {{ toJson $values.podSecurityContext }}
  imagePullSecrets: {{ toJson $values.image.pullSecrets }}
  nodeSelector: {{ toJson $own.nodeSelector }}
  tolerations: {{ toJson $own.tolerations }}
  {{- if $own.affinity }}
  affinity: {{ toJson $own.affinity }}
  {{- else }}
  affinity:
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          podAffinityTerm:
            topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels:
                {{- include "heddle.selector" . | nindent 16 }}
  {{- end }}
  containers:
    - name: {{ $role }}
      image: "{{ $values.image.repository }}:{{ $values.image.tag | default $root.Chart.AppVersion }}"
      imagePullPolicy: {{ $values.image.pullPolicy }}
      args: [{{ $role }}, --config, /etc/heddle/config/{{ $role }}.toml]
      env:
        {{- if not (or $isAm (hasKey $own.settings "zone")) }}
        - name: HEDDLE_WORKER_ZONE
          valueFrom:
            fieldRef:
              fieldPath: spec.nodeName
        {{- end }}
        {{- range $own.env }}
        - {{ toJson . }}
        {{- end }}
      ports:
        - { name: quic, containerPort: {{ ternary 7700 7701 $isAm }}, protocol: UDP }
        - { name: metrics, containerPort: {{ ternary 7790 7791 $isAm }}, protocol: TCP }
      startupProbe:
        httpGet: { path: /healthz, port: metrics }
        periodSeconds: 2
        failureThreshold: 150
      livenessProbe:
        httpGet: { path: /healthz, port: metrics }
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet: { path: /readyz, port: metrics }
        periodSeconds: 5
        timeoutSeconds: 5
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
      resources: {{ toJson $own.resources }}
      volumeMounts:
        - { name: config, mountPath: /etc/heddle/config, readOnly: true }
        - { name: keys, mountPath: /etc/heddle/keys, readOnly: true }
        - { name: store, mountPath: /var/lib/heddle/store }
        - { name: scratch, mountPath: /tmp }
        {{- if $own.jobSecrets }}
        - { name: secrets, mountPath: /etc/heddle/secrets, readOnly: true }
        {{- end }}
        {{- range $own.volumeMounts }}
        - {{ toJson . }}
        {{- end }}
  volumes:
    - name: config
      configMap:
        name: {{ $name }}-{{ $role }}
    - name: keys
      secret:
        secretName: {{ required "keysSecret must name a Secret with am.pem and worker.pem" $values.keysSecret | quote }}
        defaultMode: 0440
        items:
          - { key: {{ $role }}.pem, path: {{ $role }}.pem }
    - name: store
      persistentVolumeClaim:
        claimName: {{ $values.store.existingClaim | default (printf "%s-store" $name) | quote }}
    {{- $scratch := $own.scratch | default (dict "emptyDir" dict) }}
    {{- /* Helm merges the default emptyDir into whatever other kind is given. */}}
    {{- if gt (len $scratch) 1 }}
    {{- $scratch = omit $scratch "emptyDir" }}
    {{- end }}
    - {{ merge (dict "name" "scratch") $scratch | toJson }}
    {{- if $own.jobSecrets }}
    - name: secrets
      secret:
        secretName: {{ $own.jobSecrets | quote }}
        defaultMode: 0440
    {{- end }}
    {{- range $own.volumes }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
