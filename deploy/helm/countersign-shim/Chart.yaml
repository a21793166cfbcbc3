apiVersion: v2
name: countersign-shim
description: Joins one cluster to a Countersign fleet
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
