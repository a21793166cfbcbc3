//! End-to-end tests: the built programs against real API servers, a registry, Postgres and cosign.
//! They are one binary because linking is slow.
#![cfg(test)]

mod annotation;
mod attestations;
mod cache;
mod cel;
mod cel_differential;
mod cli;
mod corpora;
mod demo;
mod differential;
mod events;
mod figures;
mod grafana;
mod keyless;
mod outages;
mod pods;
mod registries;
mod rollout;
mod service;
mod shim;
mod signatures;
mod support;
mod trust;
mod workloads;
