//! One module for each page.

pub(super) mod audit;
pub(super) mod cluster;
pub(super) mod events;
pub(super) mod exceptions;
pub(super) mod image;
pub(super) mod images;
pub(super) mod overview;
pub(super) mod policy;
pub(super) mod standings;
pub(super) mod workload;
pub(super) mod workloads;
