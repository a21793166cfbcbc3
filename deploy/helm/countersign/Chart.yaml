apiVersion: v2
name: countersign
description: The central service, which holds a fleet's image policies and verifies each image once
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
