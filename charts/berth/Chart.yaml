apiVersion: v2
name: berth
description: Sessions of coding agents, each in a pod of its own
type: application
version: 0.1.0
appVersion: 0.1.0
# Native sidecars, and the sleep action of a lifecycle hook.
kubeVersion: ">=1.30.0-0"
