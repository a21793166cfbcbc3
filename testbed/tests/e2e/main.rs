//! End-to-end tests: the built programs against real API servers, a registry, Postgres and cosign.
//! They are one binary because linking is slow.
#![cfg(test)]

mod access;
mod annotation;
mod attestations;
mod break_glass;
mod cache;
mod cel;
mod cel_differential;
mod chaos;
mod charts;
mod cli;
mod doctor;
mod import;
mod installed;
mod manual;
mod released;
mod telemetry;
mod corpora;
mod demo;
mod differential;
mod events;
mod figures;
mod grafana;
mod keyless;
mod limits;
mod outages;
mod pods;
mod registries;
mod revocation;
mod rollout;
mod service;
mod shim;
mod signatures;
mod support;
mod tallies;
mod trust;
mod workloads;
