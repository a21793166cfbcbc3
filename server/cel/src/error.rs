//! Why an expression does not compile, or has no value.

use std::sync::Arc;

/// A fault in the text of an expression. Lines and columns count from 1.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{line}:{column}: {message}")]
pub struct CompileError {
    pub line: u32,
    pub column: u32,
    pub message: String,
}

/// Why an expression has no value.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum EvalError {
    #[error("{0}")]
    Failed(String),
    #[error("operation cancelled: actual cost limit exceeded")]
    OverBudget,
}

/// An error on its way up the tree.
#[derive(Debug, Clone)]
pub(crate) enum Fault {
    /// The arguments have the wrong types, so another library may have the function.
    NoOverload,
    Failed(Arc<str>),
    OverBudget,
}

pub(crate) type Outcome<T> = Result<T, Fault>;

/// Messages quote input, which can be of any size.
const MAX_MESSAGE_CHARS: usize = 512;

impl Fault {
    pub fn new(message: impl AsRef<str>) -> Self {
        Self::Failed(message.as_ref().chars().take(MAX_MESSAGE_CHARS).collect::<String>().into())
    }
}

pub(crate) fn fail<T>(message: impl AsRef<str>) -> Outcome<T> {
    Err(Fault::new(message))
}

impl From<Fault> for EvalError {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::NoOverload => Self::Failed("no such overload".into()),
            Fault::Failed(message) => Self::Failed(message.to_string()),
            Fault::OverBudget => Self::OverBudget,
        }
    }
}
