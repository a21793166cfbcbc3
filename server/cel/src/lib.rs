//! CEL as kube-apiserver 1.34 evaluates it for a ValidatingAdmissionPolicy, without its type checker.

mod budget;
mod compare;
mod comprehension;
mod error;
mod evaluate;
mod library;
mod lower;
mod pattern;
mod program;
mod reads;
mod scope;
mod select;
mod tree;
mod value;

pub use error::{CompileError, EvalError};
pub use program::Program;
pub use scope::Scope;
