//! Image references, globs, label selectors, and the images inside Kubernetes objects.
//! Shared by the service and the shim, so both read a name the same way. No I/O.

mod digest;
mod glob;
mod image;
mod object;
mod scope;
pub mod text;

pub use digest::{Digest, DigestError};
pub use glob::{Glob, GlobError, Spellings};
pub use image::{ImageRef, ImageRefError, Registry, Repository};
pub use object::{Field, ImageSlot, Workload, WorkloadKind};
pub use scope::{LabelSelector, Labels, NamespaceScope, Operator, Requirement};
