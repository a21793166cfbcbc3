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
mod corpora;
mod credentials;
mod demo;
mod differential;
mod doctor;
mod events;
mod figures;
mod grafana;
mod import;
mod installed;
mod keyless;
mod limits;
mod losses;
mod manual;
mod outages;
mod pods;
mod registries;
mod released;
mod revocation;
mod revoked_index;
mod rollout;
mod rules;
mod service;
mod shim;
mod signatures;
mod stored_data;
mod support;
mod tallies;
mod telemetry;
mod trust;
mod workloads;
