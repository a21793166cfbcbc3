//! Turns files into trees that remember their lines, and reports what is wrong in them.

mod cursor;
mod node;
mod problem;
mod source;

pub(crate) use cursor::{Cursor, Fields, suggest};
pub(crate) use node::Node;
pub(crate) use problem::Report;
pub use problem::{Problem, Severity};
pub(crate) use source::parse;
pub use source::{Manifest, read_manifests};
