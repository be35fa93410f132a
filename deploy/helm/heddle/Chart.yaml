apiVersion: v2
name: heddle
description: A dataflow engine whose batch and streaming jobs are sandboxed WebAssembly
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
