//! Compiles the text of an expression.

use std::thread;

use crate::budget::{MAX_SOURCE_CHARS, MAX_TREE_DEPTH};
use crate::error::CompileError;
use crate::lower::Lowering;
use crate::reads::Read;
use crate::tree::Node;

/// The generated parser has very large frames. Only the pages that it touches are ever allocated.
const PARSER_STACK_BYTES: usize = 128 << 20;

/// An expression that is ready to evaluate.
#[derive(Debug)]
pub struct Program {
    pub(crate) root: Node,
}

impl Program {
    /// `names` are the identifiers in scope, such as "object"; `variables` are those that
    /// `variables.NAME` may use.
    pub fn compile(source: &str, names: &[&str], variables: &[&str]) -> Result<Self, CompileError> {
        if source.chars().count() > MAX_SOURCE_CHARS {
            return Err(at_start(format!("expression is longer than {MAX_SOURCE_CHARS} characters")));
        }
        thread::scope(|scope| {
            thread::Builder::new()
                .stack_size(PARSER_STACK_BYTES)
                .spawn_scoped(scope, || Self::parse(source, names, variables))
                .map_err(|error| at_start(format!("cannot start the parser: {error}")))?
                .join()
                .map_err(|_| at_start("expression cannot be parsed".into()))?
        })
    }

    /// Whether the identifier `name` is used at all, or with a `field`, in a way that could reach
    /// that field. Variables are not followed.
    pub fn may_read(&self, name: &str, field: Option<&str>) -> bool {
        Read { name, field }.within(&self.root)
    }

    fn parse(source: &str, names: &[&str], variables: &[&str]) -> Result<Self, CompileError> {
        // This environment has no macros, so they arrive as calls and need not be recognised again.
        let parser = cel::Env::default().parser().max_recursion_depth(MAX_TREE_DEPTH);
        let (syntax, positions) = parser.parse_with_source_info(source).map_err(|failure| {
            let Some(first) = failure.errors.iter().find(|error| error.pos.0 > 0) else {
                return at_start("expression is malformed or nested too deeply".into());
            };
            let place = |n: isize| u32::try_from(n).unwrap_or(1).max(1);
            CompileError { line: place(first.pos.0), column: place(first.pos.1), message: first.msg.clone() }
        })?;
        Ok(Self { root: Lowering::new(&positions, names, variables).lower(&syntax)? })
    }
}

fn at_start(message: String) -> CompileError {
    CompileError { line: 1, column: 1, message }
}
