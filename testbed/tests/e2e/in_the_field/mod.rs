//! Controllers, managed clusters, registries, signers, files and databases, as users really have them.
//! The cloud providers' ways are played by stand-ins.

mod controllers;
mod files;
mod managed;
mod postgres;
mod registries;
mod running;
mod signers;
