//! The one decision, which the service and the shim both link. It does no I/O.
//!
//! 1. [`applicable`] says which policies apply to an image, and in what mode.
//! 2. The caller finds each policy's result: the service from evidence, and the shim from what it
//!    [remembers](ClusterPolicies::recall).
//! 3. [`conclude`] turns the results into findings. [`conclude_object`] does that for a CEL policy.
//! 4. A [`BreakGlassGrant`] turns denials into warnings.

mod applicable;
mod break_glass;
mod cluster;
mod conclude;
mod exception;
mod object;
mod readers;
mod reason;
mod recall;
mod remembered;
mod request;
mod staging;
mod time;
mod verdict;

pub use applicable::{Applicable, Applies, PolicyScope, applicable, invalid_reference};
pub use break_glass::BreakGlassGrant;
pub use cluster::{ClusterPolicies, NoMatch, OnOutage, PolicyOutline, Revocation, Revoked};
pub use conclude::{Conclusion, JudgedPolicy, PolicyResult, Results, RevocationCheck, conclude};
pub use exception::{Exception, ExceptionScope, GRANDFATHERED, WorkloadName, is_end_told};
pub use object::{BindingTerms, conclude_object, unanswered_object};
pub use readers::{Covered, Reader, Readers, Sight};
pub use reason::{Cause, Class, Reason, SigningTool};
pub use remembered::{Memory, Remembered, RememberedResult};
pub use request::{Place, Request, Subject};
pub use staging::{Mode, Stage, Staging};
pub use time::time_until;
pub use verdict::{Finding, Outcome, Pass, Verdict, Waiver, help_ending};
