//! End-to-end tests: the built programs against real API servers, a registry, Postgres and cosign.
//! They are one binary because linking is slow.
#![cfg(test)]

mod annotation;
mod cache;
mod cli;
mod demo;
mod events;
mod outages;
mod pods;
mod service;
mod shim;
mod signatures;
mod support;
mod workloads;
