apiVersion: v2
name: headrace
description: Runs Kestra flows unchanged, exactly once, as a Kafka stream processor
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
