//! What a cluster's shims share with each other.

pub mod passes;
pub mod store;
