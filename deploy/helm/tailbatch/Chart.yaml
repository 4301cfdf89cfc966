apiVersion: v2
name: tailbatch
description: A gateway that samples whole traces, wherever their spans arrive
type: application
version: 0.1.0
appVersion: 0.1.0
# For the sleep action of preStop.
kubeVersion: ">=1.30.0-0"
