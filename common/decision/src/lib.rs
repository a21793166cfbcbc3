//! The one decision, which the service and the shim both link. No I/O.

mod readers;
mod reason;
mod staging;

pub use readers::{Covered, Reader, Readers, Sight};
pub use reason::Reason;
pub use staging::{ExceptionScope, Mode, Stage, Staging, WorkloadName};
