//! Limits on work, memory and nesting.
//!
//! Costs are in ticks, ten to one of Kubernetes' units. Prices are a little under the server's, so
//! that what it completes is not stopped here.

use std::cell::Cell;

use crate::error::{Fault, Outcome};

/// The server's limits on the text of an expression.
pub const MAX_SOURCE_CHARS: usize = 100_000;
pub const MAX_TREE_DEPTH: u16 = 250;
/// Counts through variables too, and fits a 2 MiB stack in an unoptimised build.
pub const MAX_EVALUATION_DEPTH: usize = 400;
/// Values are compared, printed and dropped by recursion.
pub const MAX_VALUE_DEPTH: usize = 128;

const EXPRESSION_TICKS: usize = 10_000_000;
const SCOPE_TICKS: usize = 10 * EXPRESSION_TICKS;

/// What is left to spend.
pub struct Budget {
    expression: Cell<usize>,
    scope: Cell<usize>,
}

impl Budget {
    pub fn new() -> Self {
        Self { expression: Cell::new(EXPRESSION_TICKS), scope: Cell::new(SCOPE_TICKS) }
    }

    /// Runs one expression on an allowance of its own, as the server does for each variable too.
    pub fn expression<T>(&self, run: impl FnOnce() -> T) -> T {
        let outer = self.expression.replace(EXPRESSION_TICKS);
        let result = run();
        self.expression.set(outer);
        result
    }

    pub fn charge(&self, ticks: usize) -> Outcome<()> {
        let spent = ticks.min(self.expression.get()).min(self.scope.get());
        self.expression.set(self.expression.get() - spent);
        self.scope.set(self.scope.get() - spent);
        if spent == ticks { Ok(()) } else { Err(Fault::OverBudget) }
    }

    /// A lookup, a call or a turn of a loop.
    pub fn step(&self) -> Outcome<()> {
        self.charge(6)
    }

    /// Comparing or counting bytes, which the processor does many at a time.
    pub fn skim(&self, bytes: usize) -> Outcome<()> {
        self.charge(bytes / 128)
    }

    /// Parsing or making text.
    pub fn text(&self, bytes: usize) -> Outcome<()> {
        self.charge(bytes / 4)
    }

    /// Making the items of a list or map.
    pub fn items(&self, count: usize) -> Outcome<()> {
        self.charge(count.saturating_mul(3))
    }
}
