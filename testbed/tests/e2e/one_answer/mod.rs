//! For one workload and the same facts, every part gives the same answer.

mod commands;
mod counts;
mod generated;
mod outages;
mod overrides;
mod sources;
